"""Turns a test's description into a message, and a received message into a delivery."""

import time

import native
from protocol import Json
from rocketmq.client import Message, RecvMessage

# The client cannot list a message's properties. It is asked for these, and for all that this process has sent.
_property_names = {"n", "fail_first", "UNIQ_KEY", "TAGS", "KEYS", "DELAY", "RETRY_TOPIC", "ORIGIN_MESSAGE_ID"}


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def numbered_body(number: int, size: int) -> bytes:
    """The same bytes as Bodies.java makes."""
    body, state = bytearray(size), number << 32 | size
    for index in range(size):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        body[index] = ord("a") + (state >> 60)
    return bytes(body)


def build(draft: Json) -> Message:
    message, number = Message(draft["topic"]), draft["number"]

    def fill(template: str) -> str:
        return template if number is None else template.replace("{n}", str(number))

    if number is None:
        message.set_body(draft["text"])
    else:
        message.set_body(numbered_body(number, draft["size"]))
        message.set_property("n", str(number))
    if draft["tag"]:
        message.set_tags(draft["tag"])
    if draft["keys"]:
        message.set_keys(fill(" ".join(draft["keys"])))
    if draft["delay_level"]:
        message.set_delay_time_level(draft["delay_level"])
    for name, value in draft["properties"].items():
        _property_names.add(name)
        message.set_property(name, fill(value))
    native.set_flag(message._handle, draft["flag"])
    return message


def describe(client: str, handle: int) -> Json:
    message = RecvMessage(handle)
    properties = {name: value.decode() for name in _property_names.copy() if (value := message.get_property(name))}
    body = message.body
    number = int(properties["n"]) if "n" in properties else None
    return {
        "client": client,
        "topic": message.topic,
        "queue": message.queue_id,
        "offset": message.queue_offset,
        "position": message.commit_log_offset,
        "msg_id": message.id,
        "tag": message.tags.decode() or None,
        "keys": message.keys.decode().split(),
        "properties": properties,
        "flag": native.get_flag(handle),
        "number": number,
        "intact": number is not None and len(body) > 0 and body == numbered_body(number, len(body)),
        "text": body.decode(errors="replace") if number is None else None,
        "size": len(body),
        "reconsume_times": message.reconsume_times,
        "born_ms": message.born_timestamp,
        "store_ms": message.store_timestamp,
        "received_ms": now_ms(),
    }
