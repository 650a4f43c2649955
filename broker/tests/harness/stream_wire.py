"""The stream protocol frame by frame, for what no client library will send or show."""

import socket
import struct
from enum import IntEnum
from typing import Any

from .waiting import PATIENCE_SECONDS
from .wire import plain_login

RESPONSE = 0x8000

Key = IntEnum(
    "Key",
    "DECLARE_PUBLISHER PUBLISH CONFIRM PUBLISH_ERROR QUERY_SEQUENCE DELETE_PUBLISHER SUBSCRIBE DELIVER "
    "CREDIT STORE_OFFSET QUERY_OFFSET UNSUBSCRIBE CREATE DELETE METADATA METADATA_UPDATE PEER_PROPERTIES "
    "SASL_HANDSHAKE SASL_AUTHENTICATE TUNE OPEN CLOSE HEARTBEAT ROUTE PARTITIONS CONSUMER_UPDATE "
    "COMMAND_VERSIONS STATS CREATE_SUPER_STREAM DELETE_SUPER_STREAM RESOLVE_OFFSET",
)
Code = IntEnum(
    "Code",
    "OK NO_STREAM SUBSCRIPTION_EXISTS NO_SUBSCRIPTION STREAM_EXISTS STREAM_UNAVAILABLE NO_SUCH_MECHANISM "
    "AUTHENTICATION_FAILURE SASL_ERROR SASL_CHALLENGE LOOPBACK_ONLY VHOST_REFUSED UNKNOWN_FRAME "
    "FRAME_TOO_LARGE INTERNAL_ERROR ACCESS_REFUSED PRECONDITION_FAILED NO_PUBLISHER NO_OFFSET "
    "CANNOT_CHANGE_MECHANISM CANNOT_CHANGE_USER",
)
FIRST, LAST, NEXT = (struct.pack(">H", kind) for kind in (1, 2, 3))


def at_offset(offset: int) -> bytes:
    return struct.pack(">HQ", 4, offset)


def encode(field: Any) -> bytes:
    """Bytes go as they are, and an integer is a one-byte id."""
    match field:
        case bytes():
            return field
        case int():
            return bytes([field])
        case str():
            return struct.pack(">H", len(field.encode())) + field.encode()
        case dict():
            return encode([encode(key) + encode(value) for key, value in field.items()])
        case _:
            return struct.pack(">I", len(field)) + b"".join(map(encode, field))


def sized(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def data_section(body: bytes) -> bytes:
    """The AMQP 1.0 message that has only this body."""
    return b"\x00\x53\x75\xb0" + sized(body)


class Fields:
    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, layout: str) -> Any:
        values = struct.unpack_from(">" + layout, self.rest)
        self.rest = self.rest[struct.calcsize(">" + layout) :]
        return values[0] if len(values) == 1 else values

    def string(self) -> str:
        return self.take(f"{self.take('H')}s").decode()

    def list(self, layout: str) -> list[Any]:
        return [self.take(layout) for _ in range(self.take("I"))]


class StreamWire:
    def __init__(self, address: str) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = self.socket.makefile("rb")
        self.version = 0
        """Of the last frame read."""

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    def send(self, key: int, *fields: Any, version: int = 1) -> None:
        self.socket.sendall(sized(struct.pack(">HH", key, version) + b"".join(map(encode, fields))))

    def read(self) -> tuple[int, Fields] | None:
        """The next frame, or nothing once the broker has closed the socket."""
        try:
            size = self.reader.read(4)
        except ConnectionResetError:
            return None
        if not size:
            return None
        fields = Fields(self.reader.read(int.from_bytes(size)))
        key, self.version = fields.take("HH")
        return key, fields

    def expect(self, key: int) -> Fields:
        __tracebackhide__ = True
        frame = self.read()
        assert frame, "the broker closed the socket"
        assert frame[0] == key, f"frame {frame[0]:#x}: {frame[1].rest[:100]!r}"
        return frame[1]

    def ask(self, key: int, *fields: Any) -> Fields:
        """The response, from after its correlation id."""
        __tracebackhide__ = True
        self.send(key, struct.pack(">I", 77), *fields)
        response = self.expect(key | RESPONSE)
        assert response.take("I") == 77
        return response

    def code(self, key: int, *fields: Any) -> Code:
        __tracebackhide__ = True
        return Code(self.ask(key, *fields).take("H"))

    def call(self, key: int, *fields: Any) -> Fields:
        __tracebackhide__ = True
        response = self.ask(key, *fields)
        assert Code(response.take("H")) == Code.OK
        return response

    def log_in(self, mechanism: str = "PLAIN", response: bytes = b"\0guest\0guest") -> Code:
        self.call(Key.PEER_PROPERTIES, {})
        self.call(Key.SASL_HANDSHAKE)
        return self.code(Key.SASL_AUTHENTICATE, mechanism, sized(response))

    def open(
        self, vhost: str, frame_max: int = 1 << 20, heartbeat: int = 0, user: str = "guest"
    ) -> "StreamWire":
        assert self.log_in("PLAIN", plain_login(user)) == Code.OK
        self.expect(Key.TUNE)
        self.send(Key.TUNE | RESPONSE, struct.pack(">II", frame_max, heartbeat))
        self.call(Key.OPEN, vhost)
        return self

    def subscribe(self, id: int, stream: str, start: bytes = FIRST, credit: int = 10, **more: str) -> Code:
        properties = {name.replace("_", "-"): value for name, value in more.items()}
        return self.code(Key.SUBSCRIBE, id, stream, start, struct.pack(">H", credit), properties)

    def publish(self, publisher: int, bodies: dict[int, bytes]) -> None:
        """One frame, with the bodies under their publishing ids."""
        entries = [struct.pack(">Q", id) + sized(data_section(body)) for id, body in bodies.items()]
        self.send(Key.PUBLISH, publisher, entries)

    def append(self, publisher: int, bodies: dict[int, bytes]) -> None:
        """Publishes, and waits for the confirms."""
        self.publish(publisher, bodies)
        confirmed: list[int] = []
        while len(confirmed) < len(bodies):
            confirm = self.expect(Key.CONFIRM)
            assert confirm.take("B") == publisher
            confirmed += confirm.list("Q")
        assert sorted(confirmed) == sorted(bodies)

    def stats(self, stream: str) -> dict[str, int]:
        response = self.call(Key.STATS, stream)
        return {response.string(): response.take("q") for _ in range(response.take("I"))}
