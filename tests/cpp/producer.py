"""A stock producer."""

import threading
import time
import zlib
from concurrent.futures import Future, ThreadPoolExecutor

import native
import rocketmq.client as stock
from messages import build, now_ms
from protocol import Json, emit, failure, request_id
from rocketmq.ffi import dll


class Producer:
    def __init__(self, name: str, instance: str, args: Json) -> None:
        self.name = name
        self.stopped_loads: set[int] = set()
        self.objects: dict[str, stock.Message] = {}
        self.stock = stock.Producer(args["group"], args.get("timeout_ms"), None, args.get("max_message_size"))
        dll.SetProducerInstanceName(self.stock._handle, instance.encode())
        if "retries" in args:
            native.set_tries(self.stock._handle, args["retries"] + 1)

    def handle(self, op: str, args: Json) -> object:
        match op:
            case "send":
                return self.send(args["mode"], args["messages"])
            case "load":
                self.load(request_id.get(), args)
            case "stop_load":
                self.stopped_loads.add(args["load"])
            case _:
                raise NotImplementedError(op)
        return None

    def send(self, mode: str, drafts: list[Json]) -> list[Json]:
        first, message = drafts[0], self.message(drafts[0])
        # The application picks a queue by its index in the route, which is its id if one broker has the topic.
        index = None
        if first["queue"]:
            index = first["queue"]["id"]
        elif first["sharding_key"]:
            index = zlib.crc32(first["sharding_key"].encode()) >> 1
        match mode, index:
            case "sync", None:
                result = self.stock.send_sync(message)
            case "sync", _:
                # A retry would go to another queue.
                result = self.stock.send_orderly(message, index, retry_times=0)
            case "async", None:
                result = self.send_async(message)
            case "batch", None:
                result = self.stock.send_batch([message, *map(self.message, drafts[1:])])
            case "oneway", None:
                self.stock.send_oneway(message)
                return []
            case "oneway", _:
                self.stock.send_oneway_orderly(message, index)
                return []
            case _:
                raise NotImplementedError(f"this kind of {mode} send")
        if result.status != stock.SendStatus.OK:
            raise RuntimeError(f"the send's status is {result.status}")
        queue = first["queue"] or {"broker": "", "id": 0}
        sent = {"msg_id": "" if mode == "batch" else result.msg_id, "broker": queue["broker"], "queue": queue["id"]}
        return [sent | {"offset": result.offset + entry} for entry in range(len(drafts))]

    def message(self, draft: Json) -> stock.Message:
        return self.objects.setdefault(draft["object"], build(draft)) if draft["object"] else build(draft)

    def send_async(self, message: stock.Message) -> stock.SendResult:
        outcome: Future[stock.SendResult] = Future()
        native.send_async(
            self.stock._handle,
            message._handle,
            lambda sent: outcome.set_result(stock.SendResult(sent.sendStatus, sent.msgId.decode(), sent.offset)),
            lambda error: outcome.set_exception(RuntimeError(error.msg.decode(errors="replace"))),
        )
        return outcome.result()

    def load(self, load: int, plan: Json) -> None:
        """Hands numbered messages to the client, each once, and reports exactly one outcome for each."""
        mode, templates, count = plan["mode"], plan["templates"], plan["count"]
        step = plan["batch"] if mode == "batch" else 1
        starts, lock, began = iter(range(0, count, step)), threading.Lock(), time.monotonic()

        def work() -> None:
            while load not in self.stopped_loads:
                with lock:
                    start = next(starts, None)
                if start is None:
                    return
                if plan["rate"]:
                    time.sleep(max(0, began + start / plan["rate"] - time.monotonic()))
                indexes = range(start, min(start + step, count))
                self.report(mode, [templates[at % len(templates)] | {"number": plan["first"] + at} for at in indexes])

        # A thread waits for each callback.
        threads = plan["in_flight"] if mode == "async" else plan["threads"]
        with ThreadPoolExecutor(threads) as pool:
            for worker in [pool.submit(work) for _ in range(threads)]:
                worker.result()

    def report(self, mode: str, drafts: list[Json]) -> None:
        started_ms, started = now_ms(), time.monotonic_ns()
        try:
            acks, error = self.send(mode, drafts), None
        except Exception as cause:  # noqa: BLE001 (the test judges it)
            acks, error = [], failure(cause)
        micros = (time.monotonic_ns() - started) // 1000
        for entry, draft in enumerate(drafts):
            outcome = {"client": self.name, "number": draft["number"], "started_ms": started_ms, "micros": micros}
            emit("outcome", outcome | {"sent": acks[entry] if acks else None, "error": error})
