"""The stock push consumer and pull consumer."""

import time
from collections import Counter
from ctypes import pointer

import native
import rocketmq.client as stock
from messages import describe
from protocol import Json, emit
from rocketmq.ffi import MessageModel, _CConsumeStatus, _CMessageQueue, _CPullStatus, dll

PULL_STATUSES = {
    _CPullStatus.FOUND: "found",
    _CPullStatus.NO_NEW_MSG: "nothing_new",
    _CPullStatus.NO_MATCHED_MSG: "nothing_matched",
    _CPullStatus.OFFSET_ILLEGAL: "offset_illegal",
}


def tag_filters(args: Json) -> dict[str, bytes]:
    if any(wanted["kind"] != "tag" for wanted in args["subscriptions"]):
        raise NotImplementedError("a filter other than by tag")
    return {wanted["topic"]: wanted["expression"].encode() for wanted in args["subscriptions"]}


class PushConsumer:
    def __init__(self, name: str, instance: str, args: Json) -> None:
        self.name, self.options = name, args
        self.orderly = args.get("orderly", False)
        self.failures: Counter[int] = Counter()
        model = MessageModel.BROADCASTING if args.get("broadcasting") else MessageModel.CLUSTERING
        self.stock = stock.PushConsumer(args["group"], self.orderly, model)
        self.stock.set_instance_name(instance)
        if args["from"] == "first":
            native.set_start(self.stock._handle, native.FROM_FIRST_OFFSET)
        if "threads" in args:
            self.stock.set_thread_count(args["threads"])
        # When a listener fails, the package's own `subscribe` gives the library an undefined result.
        for topic, expression in tag_filters(args).items():
            dll.Subscribe(self.stock._handle, topic.encode(), expression)
        self.stock._register_callback(self.receive)

    def handle(self, op: str, args: Json) -> object:
        raise NotImplementedError(op)

    def receive(self, _consumer: int, message: int) -> int:
        delivery = describe(self.name, message)
        fail_first = int(delivery["properties"].get("fail_first", self.options.get("fail_first", 0)))
        # An orderly consumer repeats a message by itself, and does not count that.
        failed = delivery["reconsume_times"] + self.failures[delivery["position"]] < fail_first
        if failed and self.orderly:
            self.failures[delivery["position"]] += 1
        if self.options.get("brief"):
            del delivery["properties"]
        emit("delivery", delivery | {"failed": failed})
        time.sleep(self.options.get("delay_ms", 0) / 1000)
        return int(_CConsumeStatus.RECONSUME_LATER if failed else _CConsumeStatus.CONSUME_SUCCESS)


class PullConsumer:
    """It cannot be given an instance name, commit an offset or let a pull wait."""

    def __init__(self, name: str, _instance: str, args: Json) -> None:
        self.name, self.filters = name, tag_filters(args)
        self.stock = stock.PullConsumer(args["group"])

    def handle(self, op: str, args: Json) -> object:
        if op != "pull" or args["block"]:
            raise NotImplementedError(f"this kind of {op}")
        topic, broker = args["queue"]["topic"], args["queue"]["broker"]
        queue = _CMessageQueue(topic.encode(), broker.encode(), args["queue"]["id"])
        expression = self.filters.get(topic, b"*")
        pulled = dll.Pull(self.stock._handle, pointer(queue), expression, args["offset"], args["max"])
        if pulled.pullStatus not in PULL_STATUSES:
            raise RuntimeError(dll.GetLatestErrorMessage().decode())
        messages = [describe(self.name, pulled.msgFoundList[index]) for index in range(pulled.size)]
        dll.ReleasePullResult(pulled)
        offsets = {"next": pulled.nextBeginOffset, "min": pulled.minOffset, "max": pulled.maxOffset}
        return offsets | {"status": PULL_STATUSES[pulled.pullStatus], "messages": messages}
