"""Short-lived clients of every kind. They send bytes that were encoded once, so the broker sets the pace."""

import base64
import socket
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pika import frame, spec

from .process import Node
from .stream_wire import FIRST, RESPONSE, Key, data_section, encode, sized

WORKERS = 16
PATIENCE_SECONDS = 120
LASTING_STREAM = "lasting"
NAME = "churn-########"
"""Each round puts its number in place of the hashes."""
OTHER_NAMES = 60_000_000
BODY = b"a body to wait for"
EXPIRES = {"x-expires": 2000}


def methods(*sent: Any, channel: int = 1) -> bytes:
    return b"".join(frame.Method(channel, method).marshal() for method in sent)


def message(body: bytes, exchange: str = "", key: str = NAME, **properties: Any) -> bytes:
    head = frame.Header(1, len(body), spec.BasicProperties(delivery_mode=2, **properties)).marshal()
    parts = (frame.Body(1, body[at : at + 100_000]).marshal() for at in range(0, len(body), 100_000))
    return methods(spec.Basic.Publish(exchange=exchange, routing_key=key)) + head + b"".join(parts)


def log_in(password: str = "guest") -> bytes:
    start_ok = spec.Connection.StartOk({"product": NAME}, "PLAIN", f"\0guest\0{password}", "en_US")
    return frame.ProtocolHeader().marshal() + methods(start_ok, channel=0)


AMQP_OPEN = (
    log_in()
    + methods(spec.Connection.TuneOk(2047, 131072, 60), spec.Connection.Open("/"), channel=0)
    + methods(spec.Channel.Open())
)
AMQP_CLOSE = methods(spec.Connection.Close(200, "", 0, 0), channel=0)
AMQP_CLOSED = methods(spec.Connection.CloseOk(), channel=0)
CONSUME = methods(spec.Basic.Consume(queue=""))
TOPIC = methods(spec.Queue.Bind(queue="", exchange="amq.topic", routing_key=f"{NAME}.#"))
ROUND_TRIP = TOPIC + CONSUME + message(BODY, "amq.topic")


def declare(**options: Any) -> bytes:
    return AMQP_OPEN + methods(spec.Queue.Declare(**{"queue": NAME} | options))


def request(key: int, *fields: Any, correlation: bytes = b"\0\0\0\0") -> bytes:
    return sized(struct.pack(">HH", key, 1) + correlation + b"".join(map(encode, fields)))


STREAM_OPEN = (
    request(Key.PEER_PROPERTIES, {"product": NAME})
    + request(Key.SASL_HANDSHAKE)
    + request(Key.SASL_AUTHENTICATE, "PLAIN", sized(b"\0guest\0guest"))
    + request(Key.TUNE | RESPONSE, struct.pack(">II", 1 << 20, 60), correlation=b"")
    + request(Key.OPEN, "/")
)
STREAM_CLOSE = request(Key.CLOSE, b"\0\1", "", correlation=b"last")


def http(head: str, body: str = "") -> bytes:
    login = base64.b64encode(b"guest:guest").decode()
    return (
        f"{head} HTTP/1.1\r\nhost: x\r\nauthorization: Basic {login}\r\n"
        f"content-length: {len(body)}\r\n\r\n{body}"
    ).encode()


class Visit:
    """One connection of one round."""

    def __init__(self, address: str, number: int) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.number = number

    def say(self, script: bytes, until: bytes = b"") -> "Visit":
        self.socket.sendall(script.replace(b"########", b"%08d" % self.number))
        heard = b""
        while until not in heard:
            more = self.socket.recv(1 << 16)
            assert more, f"round {self.number} waited for {until!r}, and heard {heard[-300:]!r}"
            heard = heard[-300:] + more
            # On a busy machine, a queue can expire before its consumer starts.
            if b"NOT_FOUND - no queue" in heard and b"x-expires" in script:
                break
        return self

    def leave(self, farewell: bytes = b"", answer: bytes = b"") -> None:
        """Politely, by closing the socket, or with a reset."""
        with self.socket:
            if self.number % 3 == 0:
                self.say(farewell, answer)
            elif self.number % 3 == 1:
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


Round = Callable[[Node, int], None]


def amqp(script: bytes, until: bytes = BODY) -> Round:
    return lambda node, number: Visit(node.amqp, number).say(script, until).leave(AMQP_CLOSE, AMQP_CLOSED)


def broken_off(listener: str, script: bytes) -> Round:
    """At another byte each time."""

    def run(node: Node, number: int) -> None:
        Visit(getattr(node, listener), number).say(script[: number * 7919 % (len(script) + 1)]).leave()

    return run


READ_LASTING = STREAM_OPEN + (
    request(Key.DECLARE_PUBLISHER, 1, "", LASTING_STREAM)
    + request(Key.SUBSCRIBE, 1, LASTING_STREAM, FIRST, b"\0\5", {}, correlation=b"done")
)
FILL_STREAM = (
    STREAM_OPEN
    + request(Key.CREATE, NAME, {})
    + request(Key.DECLARE_PUBLISHER, 1, NAME, NAME)
    + request(Key.SUBSCRIBE, 1, NAME, FIRST, b"\0\x7f", {})
    + b"".join(
        request(Key.PUBLISH, 1, [struct.pack(">Q", id) + sized(data_section(body))], correlation=b"")
        for id, body in enumerate([bytes(900_000)] * 3 + [BODY], 1)
    )
)
HTTP_QUEUE = http(f"PUT /api/queues/%2F/{NAME}", '{"durable":true,"arguments":{"x-expires":2000}}')


def stream_reader(node: Node, number: int) -> None:
    Visit(node.stream, number).say(READ_LASTING, b"done\0\1").leave(STREAM_CLOSE, b"last")


def passing_stream(node: Node, number: int) -> None:
    deletion = request(Key.DELETE, NAME, correlation=b"done")
    Visit(node.stream, number).say(FILL_STREAM, BODY).say(deletion, b"done\0\1").leave(STREAM_CLOSE, b"last")


def http_queue(node: Node, number: int) -> None:
    Visit(node.http, number).say(HTTP_QUEUE, b"HTTP/1.1 201").leave()


SETTLED = methods(spec.Basic.Qos(prefetch_count=1)), methods(spec.Basic.QosOk())
LARGE = methods(spec.Confirm.Select()) + message(bytes(1 << 20)) * 5
LAST_CONFIRM = struct.pack(">HHQ", 60, 80, 5)

# Each makes at least one queue. The lengths are prime to 3, so that each meets every way to leave.
USUAL = [
    amqp(declare(exclusive=True) + ROUND_TRIP),
    amqp(declare(queue="", exclusive=True) + ROUND_TRIP),
    amqp(declare(durable=True, auto_delete=True) + ROUND_TRIP),
    amqp(declare(durable=True, arguments=EXPIRES) + ROUND_TRIP),
    amqp(
        declare(exclusive=True)
        + methods(spec.Basic.Consume(queue="amq.rabbitmq.reply-to", no_ack=True))
        + CONSUME
        + message(BODY, reply_to="amq.rabbitmq.reply-to")
    ),
    amqp(
        declare(exclusive=True, arguments={"x-message-ttl": 3_600_000})
        + methods(
            spec.Exchange.Declare(exchange=NAME, type="fanout", auto_delete=True),
            spec.Queue.Bind(queue=NAME, exchange=NAME),
        )
        + message(BODY, NAME)
        + methods(spec.Tx.Select())
        + message(BODY)
        + SETTLED[0],
        SETTLED[1],
    ),
    http_queue,
]
LARGER = [
    amqp(declare(exclusive=True) + LARGE, LAST_CONFIRM),
    amqp(declare(durable=True, arguments=EXPIRES) + LARGE, LAST_CONFIRM),
    amqp(declare(durable=True, arguments=EXPIRES | {"x-queue-type": "quorum"}) + LARGE, LAST_CONFIRM),
    passing_stream,
]
QUORUM = amqp(declare(durable=True, arguments=EXPIRES | {"x-queue-type": "quorum"}) + ROUND_TRIP)
BESIDES = [
    stream_reader,
    broken_off("amqp", declare(exclusive=True) + ROUND_TRIP),
    broken_off("amqp", AMQP_OPEN),
    broken_off("stream", READ_LASTING),
    broken_off("http", HTTP_QUEUE),
]


def one_round(node: Node, number: int) -> None:
    if number % 250 == 0:
        LARGER[number // 250 % len(LARGER)](node, number)
    elif number % 50 == 0:
        QUORUM(node, number)
    else:
        USUAL[number % len(USUAL)](node, number)
    if number % 2 == 1:
        BESIDES[number // 2 % len(BESIDES)](node, number + OTHER_NAMES)


def churn(node: Node, rounds: range) -> None:
    def work(first: int) -> None:
        for number in rounds[first::WORKERS]:
            one_round(node, number)

    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(work, range(WORKERS)))
