"""The driver protocol of tests/README.md."""

import json
import os
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

Json = dict[str, Any]
Handler = Callable[[str, str, Json], object]

# The id of the request that this thread answers.
request_id: ContextVar[int] = ContextVar("request_id")

_output = threading.Lock()
# Whatever a library prints goes to standard error, where it cannot be taken for an event.
_events = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


def emit(kind: str, value: Json) -> None:
    with _output:
        print(json.dumps({kind: value}), file=_events, flush=True)


def failure(error: Exception) -> Json:
    return {"text": f"{type(error).__name__}: {error}", "unsupported": isinstance(error, NotImplementedError)}


def serve(handle: Handler) -> None:
    def answer(request: Json) -> None:
        request_id.set(request["id"])
        try:
            emit("reply", {"id": request["id"], "ok": handle(request["op"], request["client"], request["args"])})
        except Exception as error:  # noqa: BLE001 (the test judges it)
            emit("reply", {"id": request["id"], "error": failure(error)})

    for line in sys.stdin:
        threading.Thread(target=answer, args=(json.loads(line),)).start()
    # An orderly exit would wait for the SDK's threads.
    os._exit(0)
