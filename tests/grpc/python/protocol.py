"""The driver protocol of tests/README.md."""

import json
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
Handler = Callable[[str, str, Json], object]

_output = threading.Lock()


def emit(kind: str, value: Json) -> None:
    with _output:
        print(json.dumps({kind: value}), flush=True)


def serve(handle: Handler) -> None:
    def answer(request: Json) -> None:
        try:
            emit("reply", {"id": request["id"], "ok": handle(request["op"], request["client"], request["args"])})
        except Exception as error:  # noqa: BLE001 (the test judges it)
            emit("reply", {"id": request["id"], "error": {"text": f"{type(error).__name__}: {error}"}})

    for line in sys.stdin:
        threading.Thread(target=answer, args=(json.loads(line),)).start()
    # An orderly exit would wait for the SDK's threads.
    os._exit(0)
