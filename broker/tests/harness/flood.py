"""AMQP clients that are fast enough to overload a broker, and check every byte that comes back."""

import random
import socket
import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from pika import frame, spec

from .wire import Wire

PAYLOAD_MAX = 131072 - 8
LABEL = struct.Struct(">II")
PERSISTENT = b"\x10\x00\x02"
SEND_SIZE = 1 << 18
# Back-pressure can last as long as the other clients' work.
PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Batch:
    """What one publisher sends. A body is its publisher and its number, and then noise."""

    queue: str
    publisher: int
    count: int
    size: int


@cache
def noise(size: int) -> bytes:
    return random.Random(size).randbytes(size - LABEL.size)


@cache
def noise_checksum(size: int) -> int:
    return zlib.crc32(noise(size))


def _frame(kind: int, payload: bytes) -> bytes:
    return struct.pack(">BHI", kind, 1, len(payload)) + payload + b"\xce"


@cache
def _body_frames(size: int) -> bytes:
    body = bytes(LABEL.size) + noise(size)
    return b"".join(
        _frame(spec.FRAME_BODY, body[at : at + PAYLOAD_MAX]) for at in range(0, size, PAYLOAD_MAX)
    )


class _ProbedWire(Wire):
    """A broker that has stopped reading sends heartbeats, wanted or not."""

    def read_raw(self) -> bytes:
        while (raw := super().read_raw())[:1] == bytes([spec.FRAME_HEARTBEAT]):
            pass
        return raw


def connect(address: str) -> Wire:
    wire = _ProbedWire(address)
    wire.socket.settimeout(PATIENCE_SECONDS)
    return wire.open("/")


def _writes(batch: Batch) -> Iterator[bytes | memoryview]:
    method = frame.Method(1, spec.Basic.Publish(routing_key=batch.queue)).marshal()
    header = _frame(spec.FRAME_HEADER, struct.pack(">HHQ", 60, 0, batch.size) + PERSISTENT)
    frames = memoryview(_body_frames(batch.size))
    head, rest = method + header + frames[:7], frames[7 + LABEL.size :]
    if batch.size >= SEND_SIZE:
        for number in range(batch.count):
            yield from (head + LABEL.pack(batch.publisher, number), rest)
        return
    step = SEND_SIZE // batch.size
    for first in range(0, batch.count, step):
        numbers = range(first, min(first + step, batch.count))
        yield b"".join(head + LABEL.pack(batch.publisher, number) + rest for number in numbers)


def publish(address: str, batch: Batch) -> None:
    """Sends without waiting for confirms, and returns once all have come."""
    wire = connect(address)
    wire.call(spec.Confirm.Select(), spec.Confirm.SelectOk)

    def send() -> None:
        # The reader of the confirms says why.
        with suppress(OSError):
            for data in _writes(batch):
                wire.socket.sendall(data)

    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    confirmed = 0
    while confirmed < batch.count:
        ack = wire.expect(spec.Basic.Ack)
        assert ack.multiple or ack.delivery_tag == confirmed + 1
        confirmed = ack.delivery_tag
    sender.join()
    wire.close()


class Consumer:
    """It reads nothing from its socket except in `take`."""

    def __init__(self, address: str, queue: str, prefetch: int, is_stream: bool = False) -> None:
        self.wire = connect(address)
        self.wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 18)
        self.wire.call(spec.Basic.Qos(prefetch_count=prefetch), spec.Basic.QosOk)
        arguments = {"x-stream-offset": "first"} if is_stream else {}
        self.wire.call(spec.Basic.Consume(queue=queue, arguments=arguments), spec.Basic.ConsumeOk)
        self.tag = 0

    def _payload(self, kind: int) -> memoryview:
        raw = self.wire.read_raw()
        assert raw and raw[0] == kind, f"unexpected frame: {raw[:200]!r}"
        return memoryview(raw)[7:-1]

    def take(self) -> tuple[int, int]:
        """The publisher and number of the next message, which must be whole."""
        method = self._payload(spec.FRAME_METHOD)
        assert int.from_bytes(method[:4]) == spec.Basic.Deliver.INDEX, bytes(method[:200])
        size = int.from_bytes(self._payload(spec.FRAME_HEADER)[4:12])
        part = self._payload(spec.FRAME_BODY)
        publisher, number = LABEL.unpack_from(part)
        received, checksum = len(part), zlib.crc32(part[LABEL.size :])
        while received < size:
            part = self._payload(spec.FRAME_BODY)
            received, checksum = received + len(part), zlib.crc32(part, checksum)
        assert checksum == noise_checksum(size), f"message {number} of publisher {publisher} is damaged"
        self.tag += 1
        return publisher, number

    def ack(self) -> None:
        self.wire.send(spec.Basic.Ack(self.tag, multiple=True))

    def close(self) -> None:
        self.wire.close()


def drain(address: str, batches: list[Batch], is_stream: bool) -> None:
    """The queue of these batches must hold each publisher's messages in order."""
    consumer = Consumer(address, batches[0].queue, 200, is_stream)
    expected = dict.fromkeys((batch.publisher for batch in batches), 0)
    for taken in range(1, sum(batch.count for batch in batches) + 1):
        publisher, number = consumer.take()
        assert number == expected[publisher], f"publisher {publisher} is out of order"
        expected[publisher] += 1
        if taken % 50 == 0:
            consumer.ack()
    assert expected == {batch.publisher: batch.count for batch in batches}
    if consumer.tag % 50:
        consumer.ack()
    consumer.close()
