import socket
import struct
from typing import Any

from pika import frame, spec

from .waiting import PATIENCE_SECONDS


def plain_login(user: str) -> bytes:
    """With the password that `Vhost.user` gives."""
    password = "guest" if user == "guest" else "secret"
    return f"\0{user}\0{password}".encode()


class Wire:
    """Frame by frame, with pika's codec, for what its connections hide or will not send."""

    def __init__(self, address: str) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = self.socket.makefile("rb")

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    def send(self, method: Any, channel: int = 1) -> None:
        self.socket.sendall(frame.Method(channel, method).marshal())

    def send_frame(self, kind: int, payload: bytes, channel: int = 1) -> None:
        self.socket.sendall(struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce")

    def publish(self, key: str, body: bytes, properties: bytes = b"\0\0", **options: Any) -> None:
        self.send(spec.Basic.Publish(routing_key=key, **options))
        self.send_frame(spec.FRAME_HEADER, struct.pack(">HHQ", 60, 0, len(body)) + properties)
        self.send_frame(spec.FRAME_BODY, body)

    def read_raw(self) -> bytes:
        """The next frame, or nothing once the broker has closed the socket."""
        try:
            head = self.reader.read(7)
        except ConnectionResetError:
            return b""
        return head and head + self.reader.read(int.from_bytes(head[3:]) + 1)

    def read(self) -> Any:
        raw = self.read_raw()
        assert raw, "the broker closed the socket"
        return frame.decode_frame(raw)[1]

    def expect(self, kind: type) -> Any:
        __tracebackhide__ = True
        # A node that has paused reading sends heartbeats, agreed or not.
        while isinstance(received := self.read(), frame.Heartbeat):
            pass
        method = received.method
        assert isinstance(method, kind), method
        return method

    def call(self, method: Any, reply: type, channel: int = 1) -> Any:
        __tracebackhide__ = True
        self.send(method, channel)
        return self.expect(reply)

    def get_properties(self, queue: str) -> bytes:
        """Removes a small message, and returns its properties as they were sent."""
        self.call(spec.Basic.Get(queue=queue, no_ack=True), spec.Basic.GetOk)
        header = self.read_raw()
        self.read()
        return header[19:-1]

    def start(self) -> Any:
        self.socket.sendall(frame.ProtocolHeader().marshal())
        return self.expect(spec.Connection.Start)

    def log_in(
        self, mechanism: str = "PLAIN", response: bytes = b"\0guest\0guest", **capabilities: bool
    ) -> Any:
        self.start()
        properties = {"capabilities": capabilities}
        self.send(spec.Connection.StartOk(properties, mechanism, response, "en_US"), 0)
        return self.read().method

    def open(
        self,
        vhost: str,
        heartbeat: int = 0,
        frame_max: int = 131072,
        channel_max: int = 100,
        user: str = "guest",
        **capabilities: bool,
    ) -> "Wire":
        """Opens the connection and channel 1."""
        assert isinstance(self.log_in("PLAIN", plain_login(user), **capabilities), spec.Connection.Tune)
        self.send(spec.Connection.TuneOk(channel_max, frame_max, heartbeat), 0)
        self.call(spec.Connection.Open(vhost), spec.Connection.OpenOk, 0)
        self.call(spec.Channel.Open(), spec.Channel.OpenOk)
        return self
