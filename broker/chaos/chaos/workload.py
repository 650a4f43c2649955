"""The queues, their clients, and the traffic between them."""

import asyncio
import itertools
import random
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field
from functools import partial

from . import messages
from .clients.amqp import AmqpConsumer, AmqpPublisher, AmqpReader
from .clients.base import Client, Consumer, Ledger, Publisher
from .clients.stream import NamedPublisher, StreamReader
from .cluster import Node, queue_path
from .history import History, QueueType
from .system import until_none

BURSTS_PER_SECOND = 40
"""Of all publishers together. A burst has up to four messages."""
BACKLOG_BYTES = 5 << 20
"""More than a queue keeps in memory."""
STREAM_BYTES = 64 << 20
"""Streams are kept whole, so after this much they get only small messages."""


@dataclass
class Queue:
    name: str
    type: QueueType
    home: Node
    arguments: dict[str, int]
    publishers: list[Publisher] = field(default_factory=list)
    consumers: list[Consumer] = field(default_factory=list)
    offered_bytes: int = 0


class Workload:
    def __init__(self, nodes: Sequence[Node], history: History, rng: random.Random) -> None:
        self.nodes, self.ledger, self._rng = nodes, Ledger(history), rng
        self.queues: list[Queue] = []
        self._tasks = asyncio.TaskGroup()
        self._readers: list[Client] = []
        self._is_publishing = True

        # A consumer's crashes must not use up a message's deliveries.
        quorum, stream = {"x-delivery-limit": -1}, {"x-stream-max-segment-size-bytes": 500_000}
        pair = [AmqpPublisher, AmqpPublisher], [AmqpConsumer, AmqpConsumer]
        self._add(QueueType.QUORUM, "a", nodes[0], quorum, *pair)
        self._add(
            QueueType.QUORUM, "b", nodes[1], quorum | {"x-quorum-initial-group-size": len(nodes)}, *pair
        )
        both = [NamedPublisher, AmqpPublisher], [StreamReader, AmqpReader]
        self._add(QueueType.STREAM, "a", nodes[2], stream, *both)
        self._add(QueueType.STREAM, "b", nodes[-1], stream | {"x-initial-cluster-size": 3}, *both)
        for node in nodes:
            self._add(QueueType.CLASSIC, node.name, node, {}, [AmqpPublisher], [AmqpConsumer])

    def _add(
        self,
        kind: QueueType,
        suffix: str,
        home: Node,
        arguments: dict[str, int],
        publishers: Sequence[type[Publisher]],
        consumers: Sequence[type[Consumer]],
    ) -> None:
        name = f"{kind}-{suffix}"
        queue = Queue(name, kind, home, arguments)
        queue.publishers = [make(f"{name}.p{i}", name, self.ledger) for i, make in enumerate(publishers)]
        queue.consumers = [make(f"{name}.c{i}", name, self.ledger) for i, make in enumerate(consumers)]
        self.queues.append(queue)

    @property
    def clients(self) -> list[Client]:
        return [client for queue in self.queues for client in (*queue.publishers, *queue.consumers)]

    def of_type(self, *kinds: QueueType) -> list[Queue]:
        return [queue for queue in self.queues if queue.type in kinds]

    async def declare(self) -> None:
        async def refused(queue: Queue) -> list[str]:
            arguments = {"x-queue-type": queue.type, **queue.arguments}
            body = {"durable": True, "node": queue.home.name, "arguments": arguments}
            return [queue.name] if await queue.home.ask(queue_path(queue.name), body) is None else []

        for queue in self.queues:
            await until_none("not declared", partial(refused, queue))

    def start(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        for client, node in zip(self.clients, itertools.cycle(self.nodes)):
            self._run(client, node)
        self.spawn(self._publish_steadily())

    def stop(self) -> None:
        self._is_publishing = False
        for client in self.clients + self._readers:
            client.stop()

    def _run(self, client: Client, node: Node, stay: bool = False) -> None:
        client.connect(node, stay)
        self.spawn(client.run(self.nodes, random.Random(self._rng.random())))

    def spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """Its failure is the run's."""
        return self._tasks.create_task(work)

    async def _publish_steadily(self) -> None:
        turns = [(queue, publisher) for queue in self.queues for publisher in queue.publishers]
        for queue, publisher in itertools.cycle(turns):
            if not self._is_publishing:
                return
            self._offer(queue, publisher, self._rng.randint(1, 4))
            await asyncio.sleep(1 / BURSTS_PER_SECOND)

    def _offer(self, queue: Queue, publisher: Publisher, count: int) -> None:
        is_large = queue.type is QueueType.STREAM and queue.offered_bytes > STREAM_BYTES
        sizes = [0 if is_large else messages.usual_size(self._rng) for _ in range(count)]
        queue.offered_bytes += sum(sizes[: len(publisher.offer(sizes))])

    async def flurry(self) -> None:
        """Returns with publishes, confirms, deliveries and acks on their way, for a fault to meet."""
        for _ in range(self._rng.randint(1, 4)):
            for queue in self.queues:
                for publisher in queue.publishers:
                    self._offer(queue, publisher, 3)
            await asyncio.sleep(self._rng.uniform(0.001, 0.015))

    def hold_some(self) -> None:
        """Until `release`. A message's loss shows only if no consumer had it yet."""
        for queue in self._rng.sample(self.queues, len(self.queues) // 3):
            for consumer in queue.consumers:
                consumer.go_offline()

    def move_some(self) -> None:
        """As applications that restart, or lose patience."""
        for client in self._rng.sample(self.clients, 3):
            if client.online.is_set():
                client.connect(self._rng.choice(self.nodes))

    async def until_progress(self) -> None:
        """Every client sees a message confirmed or delivered that is published from now on."""
        now, clients = self.ledger.history.position, self.clients
        await until_none("no progress", lambda: [client.name for client in clients if client.progress < now])

    async def build_backlog(self, queue: Queue) -> None:
        """Its consumers stay offline until `release`."""
        for consumer in queue.consumers:
            consumer.go_offline()
        publisher = queue.publishers[0]
        numbers = publisher.offer([messages.BULK_SIZE] * (BACKLOG_BYTES // messages.BULK_SIZE), limit=None)
        await until_none(
            "a backlog is not confirmed",
            lambda: [f"{publisher.name}/{number}" for number in numbers if number in publisher.unconfirmed],
        )

    def release(self) -> None:
        for client in self.clients:
            client.online.set()

    async def deliver_backlog(self, queue: Queue, node: Node) -> None:
        """All that is confirmed by now is delivered through `node`."""
        backlog = self.ledger.backlog(queue.name)
        for consumer in queue.consumers:
            consumer.connect(node, stay=True)
        await until_none(
            f"{node.name} has not delivered the backlog of {queue.name}",
            lambda: (
                [f"{left} messages"] if (left := len(backlog - self.ledger.delivered[queue.name])) else []
            ),
        )
        for consumer in queue.consumers:
            consumer.roam()

    async def read(self, stream: Queue, node: Node, offsets: range) -> None:
        """A new reader gets these offsets through `node`."""
        reader = StreamReader(f"{stream.name}.r{len(self._readers)}", stream.name, self.ledger)
        reader.next_offset = offsets.start
        self._readers.append(reader)
        self._run(reader, node, stay=True)
        await until_none(
            f"{node.name} has not served {stream.name} up to offset {offsets.stop}",
            lambda: [f"it is at {reader.next_offset}"] if reader.next_offset < offsets.stop else [],
        )
        reader.stop()

    async def drain(self) -> None:
        """Ends publishing, empties the queues, and reads each stream whole from every node."""
        self._is_publishing = False
        self.release()

        def unanswered() -> list[str]:
            waiting = [each for queue in self.queues for each in queue.publishers if each.unconfirmed]
            for publisher in waiting:
                publisher.offer([])
            return [publisher.name for publisher in waiting]

        async def not_empty() -> list[str]:
            queues = self.of_type(QueueType.QUORUM, QueueType.CLASSIC)
            return [queue.name for queue in queues if await self._length(queue) != 0]

        await until_none("publishes have no answer", unanswered)
        await until_none("not empty", not_empty)
        for stream in self.of_type(QueueType.STREAM):
            await self._read_whole(stream)

    async def _read_whole(self, stream: Queue) -> None:
        ends = [reader.next_offset for reader in stream.consumers]

        async def unknown() -> list[str]:
            length = await self._length(stream)
            ends.append(length or 0)
            return [stream.name] if length is None else []

        await until_none("no length", unknown)
        for node in self.nodes:
            await self.read(stream, node, range(max(ends)))

    async def _length(self, queue: Queue) -> int | None:
        length: int | None = (await queue.home.ask(queue_path(queue.name)) or {}).get("messages")
        return length
