"""What clients do whatever their protocol."""

import asyncio
import itertools
import random
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from typing import Any

from .. import messages
from ..cluster import Node
from ..history import Confirmed, Copy, Delivered, History, Note, Published, Refused

HEARTBEAT_SECONDS = 10
MAX_UNCONFIRMED = 200


class Disconnected(Exception):
    pass


class Inbox:
    """What a connection's callbacks have for its session. An exception in a callback would go unseen."""

    def __init__(self) -> None:
        self._items: asyncio.Queue[Any] = asyncio.Queue()
        self._ended: asyncio.Future[object] = asyncio.Future()

    def put(self, item: object = None) -> None:
        self._items.put_nowait(item)

    def end(self, reason: object) -> None:
        self.put(Disconnected(reason))
        if not self._ended.done():
            self._ended.set_result(reason)

    async def unless_ended(self, request: Awaitable[object]) -> None:
        """rstream waits out its timeout even for a request whose connection is gone."""
        task = asyncio.ensure_future(request)
        try:
            await asyncio.wait([task, self._ended], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise Disconnected(self._ended.result())
            task.result()
        finally:
            task.cancel()

    async def get(self) -> Any:
        item = await self._items.get()
        if isinstance(item, Disconnected):
            raise item
        return item


class Ledger:
    """The history, and the little of it that is needed to steer a run."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.published_at: dict[Copy, int] = {}
        self.confirmed: defaultdict[str, set[Copy]] = defaultdict(set)
        self.delivered: defaultdict[str, set[Copy | None]] = defaultdict(set)

    def backlog(self, queue: str) -> set[Copy]:
        return self.confirmed[queue] - self.delivered[queue]


class Client(ABC):
    """It never gives up on a silent queue by itself, since a new connection could hide one that is stuck."""

    def __init__(self, name: str, queue: str, ledger: Ledger) -> None:
        self.name, self.queue, self.ledger = name, queue, ledger
        self.record = ledger.history.record
        self.inbox = Inbox()
        self.progress = -1
        """Where the history has the latest publish that this client saw confirmed or delivered."""
        self.online = asyncio.Event()
        self._next_node: Node | None = None
        self._stays = False
        self._stopped = False

    @abstractmethod
    async def serve(self, node: Node, session: str) -> None:
        """Works on one connection, until it raises Disconnected."""

    async def run(self, nodes: Sequence[Node], rng: random.Random) -> None:
        for number in itertools.count():
            await self.online.wait()
            if self._stopped:
                return
            node, session = self._next_node or rng.choice(nodes), f"{self.name}#{number}"
            self._next_node = node if self._stays else None
            self.inbox = Inbox()
            self.record(Note(f"{session} dials {node.name}"))
            try:
                await self.serve(node, session)
            except Disconnected as reason:
                self.record(Note(f"{session} ends: {reason}"))
            await asyncio.sleep(rng.uniform(0.05, 0.3))

    def connect(self, node: Node, stay: bool = False) -> None:
        """Leaves its connection for one to `node`. With `stay`, it will try no other node."""
        self._next_node, self._stays = node, stay
        self.inbox.end("it moves")
        self.online.set()

    def roam(self) -> None:
        self._next_node, self._stays = None, False

    def go_offline(self) -> None:
        self.online.clear()
        self.inbox.end("it goes offline")

    def stop(self) -> None:
        self._stopped = True
        self.online.set()
        self.inbox.end("it stops")


class Publisher(Client):
    """Keeps each message until it is answered, and sends it again on the next connection."""

    def __init__(self, name: str, queue: str, ledger: Ledger) -> None:
        super().__init__(name, queue, ledger)
        self.unconfirmed: dict[int, int] = {}
        """The size of each message, by its number."""
        self._unsent: list[int] = []
        self._numbers = itertools.count(1)

    def offer(self, sizes: Iterable[int], limit: int | None = MAX_UNCONFIRMED) -> list[int]:
        """Returns the numbers of the messages that it took."""
        room = None if limit is None else max(0, limit - len(self.unconfirmed))
        taken = {next(self._numbers): size for size in itertools.islice(sizes, room)}
        self.unconfirmed |= taken
        self._unsent += taken
        self.inbox.put()
        return list(taken)

    def start_over(self) -> None:
        self._unsent = list(self.unconfirmed)

    def send_again(self, number: int) -> None:
        self._unsent.append(number)

    def take_unsent(self) -> Iterator[int]:
        unsent, self._unsent = self._unsent, []
        return iter(unsent)

    def publishing(self, copy: Copy, sequence: str) -> bytes:
        body = messages.body(copy, self.unconfirmed[copy.number])
        self.ledger.published_at.setdefault(copy, self.ledger.history.position)
        self.record(Published(self.queue, copy, zlib.crc32(body), sequence))
        return body

    def confirmed(self, copy: Copy) -> None:
        self.record(Confirmed(self.queue, copy))
        self.ledger.confirmed[self.queue].add(copy)
        self.progress = max(self.progress, self.ledger.published_at[copy])
        del self.unconfirmed[copy.number]

    def refused(self, copy: Copy) -> None:
        self.record(Refused(self.queue, copy))


class Consumer(Client):
    next_offset = 0
    """Where it resumes, if it reads a stream."""

    def received(self, session: str, body: bytes, redelivered: bool = False, offset: int = 0) -> None:
        copy = messages.named_in(body)
        self.record(Delivered(self.queue, session, copy, zlib.crc32(body), redelivered, offset))
        self.ledger.delivered[self.queue].add(copy)
        self.next_offset = offset + 1
        if copy:
            self.progress = max(self.progress, self.ledger.published_at.get(copy, -1))
