"""Keeps the SDK on loopback: it connects a UDP socket to a public address to learn its own."""

import socket
from typing import Any

_connect = socket.socket.connect


def _connect_locally(self: socket.socket, address: Any) -> None:
    _connect(self, ("127.0.0.1", 9) if self.type == socket.SOCK_DGRAM else address)


socket.socket.connect = _connect_locally  # type: ignore[method-assign, assignment]
