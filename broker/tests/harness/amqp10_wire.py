"""AMQP 1.0 frame by frame, for what a client library hides or refuses to send. Proton encodes the values."""

import socket
import ssl
import struct
from types import SimpleNamespace
from typing import Any

from rabbitmq_amqp_python_client.qpid.proton import Data, Described, symbol, ubyte, uint, ulong

from .waiting import PATIENCE_SECONDS

SASL_HEADER = b"AMQP\x03\x01\x00\x00"
AMQP_HEADER = b"AMQP\x00\x01\x00\x00"
FIELDS = {
    "open": (0x10, "container_id hostname max_frame_size channel_max idle_time_out"),
    "begin": (0x11, "remote_channel next_outgoing_id incoming_window outgoing_window handle_max"),
    "attach": (
        0x12,
        "name handle role snd_settle_mode rcv_settle_mode source target unsettled incomplete_unsettled "
        "initial_delivery_count max_message_size offered desired properties",
    ),
    "flow": (
        0x13,
        "next_incoming_id incoming_window next_outgoing_id outgoing_window handle delivery_count link_credit "
        "available drain echo properties",
    ),
    "transfer": (0x14, "handle delivery_id delivery_tag format settled more mode state resume aborted"),
    "disposition": (0x15, "role first last settled state"),
    "detach": (0x16, "handle closed error"),
    "end": (0x17, "error"),
    "close": (0x18, "error"),
    "error": (0x1D, "condition description info"),
    "accepted": (0x24, ""),
    "rejected": (0x25, "error"),
    "released": (0x26, ""),
    "modified": (0x27, "failed undeliverable annotations"),
    "source": (0x28, "address durable expiry timeout dynamic node mode filter default outcomes capabilities"),
    "target": (0x29, "address durable expiry timeout dynamic node capabilities"),
    "mechanisms": (0x40, "offered"),
    "init": (0x41, "mechanism response"),
    "outcome": (0x44, "code"),
    "header": (0x70, "durable priority ttl first_acquirer delivery_count"),
    "properties": (0x73, "message_id user_id to subject reply_to correlation_id"),
}
NAMES = {code: name for name, (code, _) in FIELDS.items()}


def composite(kind: str, **fields: Any) -> Described:
    """A plain integer is a uint."""
    code, names = FIELDS[kind]
    values = [fields.pop(name, None) for name in names.split()]
    assert not fields, fields
    return Described(ulong(code), [uint(it) if type(it) is int else it for it in values])


def encode(*values: Any) -> bytes:
    data = Data()
    for value in values:
        data.put_object(value)
    return bytes(data.encode())


def section(code: int, value: Any) -> bytes:
    return encode(Described(ulong(code), value))


def data(body: bytes) -> bytes:
    return section(0x75, body)


def decode(encoded: bytes) -> tuple[Any, bytes]:
    """The first value, and what follows it."""
    decoder = Data()
    size = decoder.decode(encoded)
    decoder.rewind()
    decoder.next()
    return named(decoder.get_object()), encoded[size:]


def named(value: Any) -> Any:
    if not isinstance(value, Described) or value.descriptor not in NAMES:
        return value
    kind = NAMES[value.descriptor]
    names = FIELDS[kind][1].split()
    return SimpleNamespace(
        kind=kind, **dict.fromkeys(names) | dict(zip(names, map(named, value.value), strict=False))
    )


class Amqp10Wire:
    def __init__(self, address: str, tls: ssl.SSLContext | None = None) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), PATIENCE_SECONDS)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self.reader = self.socket.makefile("rb")
        self.sent = self.received = self.deliveries = self.window = 0

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    def send_frame(self, body: bytes, channel: int = 0, kind: int = 0) -> None:
        self.socket.sendall(struct.pack(">IBBH", 8 + len(body), 2, kind, channel) + body)

    def send(self, kind: str, payload: bytes = b"", channel: int = 0, **fields: Any) -> None:
        self.send_frame(encode(composite(kind, **fields)) + payload, channel, int(kind == "init"))

    def read(self) -> Any:
        size, offset = struct.unpack(">IB3x", self.reader.read(8))
        body = self.reader.read(size - 8)[offset * 4 - 8 :]
        if not body:
            return SimpleNamespace(kind="heartbeat")
        frame, payload = decode(body)
        frame.payload, frame.size = payload, size
        self.received += frame.kind == "transfer"
        return frame

    def expect(self, *kinds: str) -> Any:
        """Passes over heartbeats, and over flows unless one of a link is wanted."""
        __tracebackhide__ = True
        while True:
            frame = self.read()
            if frame.kind == "flow" and (frame.handle is None or "flow" not in kinds):
                continue
            if frame.kind != "heartbeat":
                assert frame.kind in kinds, frame
                return frame

    def failure(self) -> str:
        """The condition with which the link, the session or the connection ends."""
        while (frame := self.expect("attach", "disposition", "detach", "end", "close")).kind in (
            "attach",
            "disposition",
        ):
            pass
        return str(frame.error.condition)

    def log_in(self, user: str, password: str, mechanism: str = "PLAIN") -> int:
        self.socket.sendall(SASL_HEADER)
        assert self.reader.read(8) == SASL_HEADER
        self.mechanisms = set(self.expect("mechanisms").offered)
        self.send("init", mechanism=symbol(mechanism), response=f"\0{user}\0{password}".encode())
        return int(self.expect("outcome").code)

    def open(self, vhost: str | None, **fields: Any) -> Any:
        self.socket.sendall(AMQP_HEADER)
        assert self.reader.read(8) == AMQP_HEADER
        self.send("open", container_id="test", hostname=vhost and f"vhost:{vhost}", **fields)
        return self.expect("open", "close")

    def begin(self, window: int = 10_000, channel: int = 0) -> None:
        self.window = window
        self.send(
            "begin", channel=channel, next_outgoing_id=0, incoming_window=window, outgoing_window=1 << 30
        )
        self.first_incoming_id = self.expect("begin").next_outgoing_id

    def flow(self, **fields: Any) -> None:
        seen = (self.first_incoming_id + self.received) % (1 << 32)
        session = {"next_incoming_id": seen, "incoming_window": self.window, "outgoing_window": 1 << 30}
        self.send("flow", next_outgoing_id=self.sent, **session | fields)

    def attach_sender(self, address: str | None, handle: int = 0, **target: Any) -> None:
        ends = {"source": composite("source"), "target": composite("target", address=address, **target)}
        self.send(
            "attach", name=f"link-{handle}", handle=handle, role=False, initial_delivery_count=0, **ends
        )

    def attach_receiver(
        self, address: str | None, handle: int = 1, settled: bool = False, **source: Any
    ) -> None:
        ends = {"source": composite("source", address=address, **source), "target": composite("target")}
        self.send(
            "attach", name=f"link-{handle}", handle=handle, role=True, snd_settle_mode=ubyte(settled), **ends
        )

    def sender(self, address: str | None, handle: int = 0, **target: Any) -> Any:
        self.attach_sender(address, handle, **target)
        answer = self.expect("attach")
        assert self.expect("flow").link_credit > 0
        return answer

    def receiver(self, address: str | None, handle: int = 1, credit: int = 0, **source: Any) -> Any:
        self.attach_receiver(address, handle, **source)
        answer = self.expect("attach")
        assert answer.source is not None, self.failure()
        self.first_count = answer.initial_delivery_count
        if credit:
            self.grant(credit, handle=handle)
        return answer

    def grant(self, credit: int, taken: int = 0, handle: int = 1, **fields: Any) -> None:
        """`taken` is how far the link's delivery count has come."""
        self.flow(
            handle=handle, delivery_count=(self.first_count + taken) % (1 << 32), link_credit=credit, **fields
        )

    def counted(self, flow: Any) -> int:
        return int(flow.delivery_count - self.first_count) % (1 << 32)

    def transfer(self, payload: bytes, handle: int = 0, **fields: Any) -> None:
        ids = {"delivery_id": self.deliveries, "delivery_tag": b"%d" % self.deliveries, "format": 0}
        self.send("transfer", payload, handle=handle, **ids | fields)
        self.sent += 1
        self.deliveries += not fields.get("more")

    def publish(self, payload: bytes, handle: int = 0) -> Any:
        """Gives the outcome."""
        self.transfer(payload, handle)
        return self.expect("disposition").state

    def settle(self, transfer: Any, outcome: str, **fields: Any) -> None:
        self.send(
            "disposition",
            role=True,
            first=transfer.delivery_id,
            settled=True,
            state=composite(outcome, **fields),
        )

    def request(self, method: str, path: str, body: Any) -> None:
        """Attaches the pair of management links, and sends one request."""
        pair = {"name": "pair", "snd_settle_mode": ubyte(1), "properties": {symbol("paired"): True}}
        pair |= {end: composite(end, address="/management") for end in ("source", "target")}
        self.send("attach", handle=0, role=False, initial_delivery_count=0, **pair)
        self.expect("attach")
        self.send("attach", handle=1, role=True, **pair)
        self.first_count = self.expect("attach").initial_delivery_count
        self.grant(1)
        properties = composite("properties", message_id="1", to=path, subject=method, reply_to="$me")
        self.transfer(encode(properties) + section(0x77, body), settled=True)
