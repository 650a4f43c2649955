"""Many clients at once, against one capped node."""

import resource
import socket
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from typing import Any

from pika import spec

from .capped import CappedNode
from .management import Management
from .stream_wire import StreamWire
from .waiting import PATIENCE_SECONDS
from .wire import Wire


def at_once(count: int, client: Callable[[int], Any]) -> list[Any]:
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(client, range(count)))


def allow_many_sockets() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def read_all(connection: socket.socket) -> bytes:
    """Until the node closes the connection."""
    heard = b""
    with suppress(ConnectionResetError):
        while more := connection.recv(1 << 16):
            heard += more
    return heard


def read_until(connection: socket.socket, wanted: bytes) -> None:
    heard = b""
    while wanted not in heard:
        more = connection.recv(4096)
        assert more, f"the node closed the connection, having said {heard[-200:]!r}"
        heard += more


def trickle(connection: socket.socket, pieces: Iterable[bytes], pause: float) -> bytes:
    """Sends a piece after each silence, until the node closes the connection. Gives all that it said."""
    heard, pieces = b"", iter(pieces)
    connection.settimeout(pause)
    with suppress(ConnectionError):
        while True:
            try:
                if not (more := connection.recv(1 << 16)):
                    break
                heard += more
            except TimeoutError:
                piece = next(pieces, None)
                assert piece is not None, f"the node is still listening, having said {heard[-200:]!r}"
                connection.sendall(piece)
    return heard


class Crowd:
    """What it opens is closed at the end."""

    def __init__(self, node: CappedNode, cleanup: ExitStack) -> None:
        self.node = node
        self.api = Management(node.node.http)
        self._cleanup = cleanup
        self._pid = node.pid
        self._bystander = self.wire().open("/")
        self._bystander.call(spec.Queue.Declare(queue="bystander", exclusive=True), spec.Queue.DeclareOk)

    def wire(self) -> Wire:
        return self._cleanup.enter_context(closing(Wire(self.node.node.amqp)))

    def stream_wire(self) -> StreamWire:
        return self._cleanup.enter_context(closing(StreamWire(self.node.node.stream)))

    def dial(self, listener: str) -> socket.socket:
        host, port = self.node.listeners[listener].rsplit(":", 1)
        return self._cleanup.enter_context(socket.create_connection((host, int(port)), PATIENCE_SECONDS))

    def assert_serves(self) -> None:
        """It is the same process, a client from before the test still gets its message, and HTTP answers."""
        self.node.assert_unharmed()
        assert self.node.pid == self._pid
        self._bystander.publish("bystander", b"still there")
        self._bystander.get_properties("bystander")
        assert self.api.status("GET", "warren/health/ready") == 200
