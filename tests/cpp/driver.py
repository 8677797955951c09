"""Drives the stock C++ client, through the Python package that holds it."""

import ctypes

from consumers import PullConsumer, PushConsumer
from producer import Producer
from protocol import Json, serve

Client = Producer | PushConsumer | PullConsumer

KINDS: dict[str, type[Client]] = {"producer": Producer, "push_consumer": PushConsumer, "pull_consumer": PullConsumer}
# The options of the driver protocol that this client has no counterpart for.
UNSUPPORTED = {
    *("binary_header", "namespace", "vip", "trace_topic", "tls", "transactional", "compression"),
    *("from_ms", "broker_assigns", "max_reconsume_times", "next_delay_level", "reply_with"),
}

configuration: Json = {}
clients: dict[str, Client] = {}


def create(kind: type[Client], name: str, args: Json) -> None:
    common = args["common"]
    # Without an address, a client asks a web server for one.
    name_server = common.get("name_server") or configuration["name_server"]
    client = clients[name] = kind(name, common.get("instance", name), args)
    client.stock.set_namesrv_addr(name_server)
    if credentials := common["credentials"]:
        client.stock.set_session_credentials(credentials["key"], credentials["secret"], "ALIYUN")
    client.stock.start()


def handle(op: str, name: str, args: Json) -> object:
    if options := [
        option for option, value in (args | args.get("common", {})).items() if value and option in UNSUPPORTED
    ]:
        raise NotImplementedError(", ".join(options))
    if op == "configure":
        # The intervals are constants in this client.
        configuration.update(args)
    elif op in KINDS:
        create(KINDS[op], name, args)
    elif name not in clients:
        raise NotImplementedError(op)
    elif op == "close":
        clients[name].stock.shutdown()
    else:
        return clients[name].handle(op, args)
    return None


# The client looks up this machine's name for its client id, which must not reach a DNS server.
ctypes.CDLL(None)["__nss_configure_lookup"](b"hosts", b"files")
serve(handle)
