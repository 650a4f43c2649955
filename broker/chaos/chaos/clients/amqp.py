"""AMQP 0-9-1 clients, on pika."""

import asyncio
import itertools
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import pika
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.channel import Channel
from pika.exceptions import ChannelWrongStateError, ConnectionWrongStateError
from pika.spec import Basic

from ..cluster import AMQP_PORT, PASSWORD, USER, Node
from ..history import Acked, Copy, Subscribed
from ..system import Failure
from .base import HEARTBEAT_SECONDS, Consumer, Disconnected, Inbox, Ledger, Publisher

PREFETCH = 20
WORK_SECONDS = 0.02
PERSISTENT = pika.BasicProperties(delivery_mode=2)


@asynccontextmanager
async def _channel(node: Node, inbox: Inbox) -> AsyncIterator[Channel]:
    def ended(_: object, reason: BaseException) -> None:
        inbox.end(repr(reason))

    login = pika.PlainCredentials(USER, PASSWORD)
    parameters = pika.ConnectionParameters(node.host, AMQP_PORT, "/", login, heartbeat=HEARTBEAT_SECONDS)
    connection = AsyncioConnection(parameters, inbox.put, ended, ended)
    try:
        while await inbox.get() is not connection:
            pass
        channel = connection.channel(on_open_callback=inbox.put)
        channel.add_on_close_callback(ended)
        while await inbox.get() is not channel:
            pass
        yield channel
    except (ChannelWrongStateError, ConnectionWrongStateError) as error:
        raise Disconnected(repr(error)) from error
    finally:
        if not (connection.is_closing or connection.is_closed):
            connection.close()


class AmqpPublisher(Publisher):
    def __init__(self, name: str, queue: str, ledger: Ledger) -> None:
        super().__init__(name, queue, ledger)
        self._attempts: Counter[int] = Counter()

    async def serve(self, node: Node, session: str) -> None:
        async with _channel(node, self.inbox) as channel:
            channel.confirm_delivery(self.inbox.put, callback=lambda _: self.inbox.put())
            tags = itertools.count(1)
            waiting: dict[int, Copy] = {}
            self.start_over()
            while True:
                if frame := await self.inbox.get():
                    self._answered(frame.method, waiting)
                    continue
                for number in self.take_unsent():
                    copy = waiting[next(tags)] = Copy(self.name, number, self._attempts[number])
                    self._attempts[number] += 1
                    channel.basic_publish("", self.queue, self.publishing(copy, session), PERSISTENT)

    def _answered(self, answer: Basic.Ack | Basic.Nack, waiting: dict[int, Copy]) -> None:
        last = answer.delivery_tag
        if last not in waiting:
            raise Failure(f"{self.name} got {answer}, and no such publish waits for an answer")
        for tag in [tag for tag in waiting if tag <= last] if answer.multiple else [last]:
            copy = waiting.pop(tag)
            if isinstance(answer, Basic.Ack):
                self.confirmed(copy)
            else:
                self.refused(copy)
                self.send_again(copy.number)


class AmqpConsumer(Consumer):
    """Acknowledges a moment later, so that a fault often finds it holding messages."""

    reads_stream = False

    async def serve(self, node: Node, session: str) -> None:
        inbox = self.inbox
        async with _channel(node, inbox) as channel:
            offset = self.next_offset if self.reads_stream else 0
            self.record(Subscribed(self.queue, session, PREFETCH, offset))
            channel.add_on_cancel_callback(lambda _: inbox.end("the broker cancelled it"))
            channel.basic_qos(prefetch_count=PREFETCH)
            arguments = {"x-stream-offset": offset} if self.reads_stream else None
            channel.basic_consume(self.queue, lambda _, *delivery: inbox.put(delivery), arguments=arguments)
            unacked_tag = 0
            while True:
                if delivery := await inbox.get():
                    method, properties, body = delivery
                    offset = properties.headers["x-stream-offset"] if self.reads_stream else 0
                    self.received(session, body, method.redelivered, offset)
                    if not unacked_tag:
                        asyncio.get_running_loop().call_later(WORK_SECONDS, inbox.put)
                    unacked_tag = method.delivery_tag
                else:
                    self.record(Acked(self.queue, session))
                    channel.basic_ack(unacked_tag, multiple=True)
                    unacked_tag = 0


class AmqpReader(AmqpConsumer):
    reads_stream = True
