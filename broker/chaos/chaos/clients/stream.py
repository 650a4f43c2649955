"""Stream protocol clients, on rstream's plain connection: its producers would choose their own node."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from rstream import AMQPMessage, OffsetType, amqp_decoder, schema
from rstream.client import Client as Connection
from rstream.exceptions import ClientError, ServerError

from ..cluster import PASSWORD, STREAM_PORT, USER, Node
from ..history import Copy, Subscribed
from ..system import Failure
from .base import HEARTBEAT_SECONDS, Consumer, Disconnected, Inbox, Publisher

ID = 0
CREDIT = 10
_closing: set[asyncio.Task[None]] = set()


@asynccontextmanager
async def _connection(node: Node, stream: str, inbox: Inbox) -> AsyncIterator[Connection]:
    connection = Connection(
        node.host,
        STREAM_PORT,
        frame_max=1 << 20,
        heartbeat=HEARTBEAT_SECONDS,
        connection_closed_handler=lambda closed: inbox.end(closed.reason),
    )
    connection.add_stream(stream)
    connection.add_handler(schema.MetadataUpdate, inbox.end)
    try:
        await connection.start()
        await inbox.unless_ended(connection.authenticate("/", USER, PASSWORD))
        yield connection
    except (OSError, ClientError, ServerError) as error:
        raise Disconnected(repr(error)) from error
    finally:
        # The node may be frozen, and the application does not wait for it.
        task = asyncio.create_task(_close(connection))
        _closing.add(task)
        task.add_done_callback(_closing.discard)


async def _close(connection: Connection) -> None:
    with suppress(OSError):
        await connection.close()


def _check_open(connection: Connection) -> None:
    """rstream tells nobody of a write that fails."""
    if not connection.is_connection_alive():
        raise Disconnected("the connection is lost")


class NamedPublisher(Publisher):
    """A message's number is its publishing id, so the broker drops what is sent again."""

    async def serve(self, node: Node, session: str) -> None:
        async with _connection(node, self.queue, self.inbox) as connection:
            connection.add_handler(schema.PublishConfirm, self.inbox.put)
            connection.add_handler(schema.PublishError, self.inbox.put)
            await self.inbox.unless_ended(connection.declare_publisher(self.queue, self.name, ID))
            self.start_over()
            while True:
                for number in self.take_unsent():
                    data = bytes(AMQPMessage(body=self.publishing(Copy(self.name, number, 0), self.name)))
                    await connection.publish([schema.Message(number, None, data)], ID)
                _check_open(connection)
                match await self.inbox.get():
                    case schema.PublishConfirm(publishing_ids=numbers):
                        for number in numbers:
                            self.confirmed(self._waiting(number))
                    case schema.PublishError(errors=errors):
                        # Not sent again: if a later id was stored, it would be confirmed and dropped.
                        for error in errors:
                            self.refused(self._waiting(error.publishing_id))
                            del self.unconfirmed[error.publishing_id]
                        raise Disconnected(f"publish error {errors[0].response_code}")

    def _waiting(self, number: int) -> Copy:
        if number not in self.unconfirmed:
            raise Failure(f"{self.name} got an answer for id {number}, which waits for none")
        return Copy(self.name, number, 0)


class StreamReader(Consumer):
    async def serve(self, node: Node, session: str) -> None:
        async with _connection(node, self.queue, self.inbox) as connection:
            start = self.next_offset
            self.record(Subscribed(self.queue, session, offset=start))
            connection.add_handler(schema.Deliver, self.inbox.put, name=str(ID))
            await connection.run_queue_listener_task(ID, self.inbox.put)
            position = schema.OffsetSpec.from_params(OffsetType.OFFSET, start)
            await self.inbox.unless_ended(connection.subscribe(self.queue, ID, position, CREDIT))
            while True:
                chunk: schema.Deliver = await self.inbox.get()
                for offset, data in enumerate(chunk.get_messages(), chunk.chunk_first_offset):
                    # The first chunk comes whole.
                    if offset >= start:
                        self.received(session, bytes(amqp_decoder(data).body), offset=offset)
                start = 0
                await connection.credit(ID, 1)
                _check_open(connection)
