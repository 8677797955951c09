"""Drives the stock Python SDK."""

import contextlib
import itertools
import logging.handlers
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import rocketmq
from protocol import Json, emit, serve
from rocketmq.grpc_protocol import FilterType
from rocketmq.v5.exception import LiteSubscriptionQuotaExceededException
from rocketmq.v5.log import logger

clients: dict[str, Any] = {}
received: dict[int, rocketmq.Message] = {}
receipts = itertools.count()


def describe(client: str, message: rocketmq.Message) -> Json:
    return {
        "client": client,
        "topic": message.topic,
        "msg_id": message.message_id,
        "text": message.body.decode(),
        "tag": message.tag,
        "keys": sorted(message.keys),
        "properties": dict(message.properties),
        "message_group": message.message_group,
        "lite_topic": message.lite_topic,
        "priority": message.priority,
        "attempt": message.delivery_attempt or 0,
        "received_ms": time.time_ns() // 1_000_000,
    }


class Checker(rocketmq.TransactionChecker):
    def __init__(self, client: str) -> None:
        self.client = client

    def check(self, message: rocketmq.Message) -> object:
        answer = message.properties.get("check", "unknown")
        emit("check", {"message": describe(self.client, message), "answer": answer})
        resolution = rocketmq.TransactionResolution
        resolutions = {"commit": resolution.COMMIT, "rollback": resolution.ROLLBACK}
        return resolutions.get(answer, resolution.TRANSACTION_RESOLUTION_UNSPECIFIED)


class Listener(rocketmq.MessageListener):
    def __init__(self, client: str) -> None:
        self.client = client
        self.calls: Counter[rocketmq.Message] = Counter()

    def consume(self, message: rocketmq.Message) -> object:
        # A FIFO retry hands over the same object, with its attempt unchanged.
        attempt = message.delivery_attempt + self.calls[message]
        self.calls[message] += 1
        failed = attempt <= int(message.properties.get("fail_first", 0))
        emit("delivery", describe(self.client, message) | {"attempt": attempt, "failed": failed})
        return rocketmq.ConsumeResult.FAILURE if failed else rocketmq.ConsumeResult.SUCCESS


def create(kind: str, name: str, args: Json) -> Any:
    keys = args["credentials"] or {"key": "", "secret": ""}
    configuration = rocketmq.ClientConfiguration(args["endpoints"], rocketmq.Credentials(keys["key"], keys["secret"]))
    topic, tls = args["topic"], args["tls"]
    if kind == "producer":
        return rocketmq.Producer(configuration, (topic,), Checker(name), tls_enable=tls)
    group = args["group"]
    if args["lite_topics"]:
        if kind == "push_consumer":
            return rocketmq.LitePushConsumer(configuration, group, topic, Listener(name), tls_enable=tls)
        return rocketmq.LiteSimpleConsumer(topic, configuration, group, tls_enable=tls)
    expression = rocketmq.FilterExpression(args["filter"], FilterType.SQL if args["sql"] else FilterType.TAG)
    subscription = dict.fromkeys([topic, *args.get("more_topics", [])], expression)
    if kind == "push_consumer":
        return rocketmq.PushConsumer(configuration, group, Listener(name), subscription, tls_enable=tls)
    return rocketmq.SimpleConsumer(configuration, group, subscription, tls_enable=tls)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """A client starts without its routes, and only the SDK's log says why a later call gets none."""
    errors = logging.handlers.BufferingHandler(capacity=1000)
    errors.setLevel(logging.ERROR)
    logger.addHandler(errors)
    try:
        yield
    except Exception as error:
        if str(error).startswith("failed to fetch topic"):
            error.args += tuple(record.getMessage() for record in errors.buffer)
        raise
    finally:
        logger.removeHandler(errors)


def subscribe_lite(consumer: Any, lite_topic: str) -> None:
    """A lite simple consumer starts without waiting for the server's settings, and until then its quota is 0."""
    for _ in range(600):
        with contextlib.suppress(LiteSubscriptionQuotaExceededException):
            consumer.subscribe_lite(lite_topic)
            return
        time.sleep(0.1)
    consumer.subscribe_lite(lite_topic)


def send(producer: rocketmq.Producer, args: Json) -> Json:
    message = rocketmq.Message()
    message.body = args["text"].encode()
    for field in ("topic", "tag", "message_group", "lite_topic", "priority"):
        if args[field] is not None:
            setattr(message, field, args[field])
    for key in args["keys"]:
        message.keys = key  # The setter adds one.
    for key, value in args["properties"].items():
        message.add_property(key, value)
    if args["deliver_at"]:
        message.delivery_timestamp = args["deliver_at"]
    if args["transaction"]:
        transaction = producer.begin_transaction()
        receipt = producer.send(message, transaction)
        if args["transaction"] == "commit":
            transaction.commit()
        elif args["transaction"] == "rollback":
            transaction.rollback()
    else:
        receipt = producer.send(message)
    return {"msg_id": receipt.message_id, "recall_handle": receipt.recall_handle}


def keep(client: str, message: rocketmq.Message) -> Json:
    receipt = next(receipts)
    received[receipt] = message
    return describe(client, message) | {"receipt": receipt}


@explained()
def handle(op: str, name: str, args: Json) -> object:
    match op:
        case "producer" | "simple_consumer" | "push_consumer":
            clients[name] = create(op, name, args)
            clients[name].startup()
            for lite_topic in args["lite_topics"]:
                subscribe_lite(clients[name], lite_topic)
        case "send":
            return send(clients[name], args)
        case "recall":
            return clients[name].recall_message(args["topic"], args["handle"])
        case "receive":
            return [keep(name, message) for message in clients[name].receive(args["max"], args["seconds"]) or []]
        case "ack":
            clients[name].ack(received[args["receipt"]])
        case "change_invisible":
            clients[name].change_invisible_duration(received[args["receipt"]], args["seconds"])
        case "close":
            clients.pop(name).shutdown()
        case _:
            raise NotImplementedError(op)
    return None


serve(handle)
