"""For tests of shovels and federation: a relay that can be cut, numbered traffic, and links' states."""

import asyncio
import socket
import threading
from contextlib import suppress
from typing import Any

import pika

from .client import Client
from .management import escape
from .vhost import Vhost, dashed
from .waiting import eventually


class Cable:
    """Passes connections on to a loopback address. A cut drops them, with whatever was on its way."""

    def __init__(self, target: str) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"
        self.cuts = 0
        self.is_plugged = True
        self._port = int(target.rsplit(":", 1)[1])
        self._budget: int | None = None
        self._writers: set[asyncio.StreamWriter] = set()
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self) -> "Cable":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def cut_after(self, count: int) -> None:
        """Cuts once that many more bytes have passed, and so in the middle of traffic."""
        self._budget = count

    def unplug(self) -> None:
        self.is_plugged = False
        self._loop.call_soon_threadsafe(self._cut)

    def _cut(self) -> None:
        self._budget = None
        self.cuts += 1
        while self._writers:
            self._writers.pop().transport.abort()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        server = await asyncio.start_server(self._attend, sock=self._socket)
        await self._stop.wait()
        server.close()
        self._cut()

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            if self.is_plugged:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
                self._writers |= {writer, far_writer}
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        writer.close()

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while (data := await reader.read(1 << 14)) and not writer.is_closing():
                if self._budget is not None:
                    self._budget -= len(data)
                    if self._budget < 0:
                        return self._cut()
                writer.write(data)
                await writer.drain()
        finally:
            writer.close()


def local(vhost: Vhost) -> str:
    return f"amqp:///{escape(vhost.name)}"


def remote(vhost: Vhost, address: str | None = None, account: str = "guest:guest") -> str:
    return f"amqp://{account}@{address or vhost.nodes[0].amqp}/{escape(vhost.name)}"


def shovel_value(source: str, destination: str, **keys: Any) -> dict[str, Any]:
    """From the queue `q` to the queue `out`, unless `keys` say otherwise. None removes a key."""
    usual = {"src_queue": "q", "dest_queue": "out", "reconnect_delay": 1}
    keys = dashed(usual | keys | {"src_uri": source, "dest_uri": destination})
    return {"value": {key: value for key, value in keys.items() if value is not None}}


def set_shovel(home: Vhost, source: str, destination: str, name: str = "s", **keys: Any) -> None:
    home.api.put(f"parameters/shovel/{home}/{name}", shovel_value(source, destination, **keys))


def shovel(home: Vhost, name: str = "s") -> Any:
    return next((it for it in home.api.get(f"shovels/{home}") if it["name"] == name), {})


def await_shovel(home: Vhost, state: str | None, reason: str = "", name: str = "s") -> None:
    """None is the state of one that is gone."""
    __tracebackhide__ = True

    def seen() -> tuple[str | None, str]:
        shown = shovel(home, name)
        return shown.get("state"), reason if reason in shown.get("reason", "") else shown.get("reason")

    eventually(seen, (state, reason))


def set_upstream(home: Vhost, uri: str | list[str], name: str = "up", **keys: Any) -> None:
    value = dashed({"uri": uri, "reconnect_delay": 1} | keys)
    home.api.put(f"parameters/federation-upstream/{home}/{name}", {"value": value})


def federate(home: Vhost, uri: str, apply_to: str = "exchanges", **keys: Any) -> None:
    """Federates the exchange `e` or the queue `q`, which must exist."""
    set_upstream(home, uri, **keys)
    home.policy("federation", "^[eq]$", apply_to=apply_to, federation_upstream="up")
    await_links(home, ["running"])


def await_links(home: Vhost, states: list[str]) -> None:
    __tracebackhide__ = True

    def seen() -> list[str]:
        links = home.api.get(f"federation-links/{home}")
        return [it["status"] if it["status"] in states else it.get("error", it["status"]) for it in links]

    eventually(seen, states)


def publish_numbers(client: Client, key: str, numbers: range, exchange: str = "") -> None:
    """Messages of 500 bytes. The broker has them all when this returns."""
    with client.connection.channel() as channel:
        channel.tx_select()
        for number in numbers:
            channel.basic_publish(
                exchange, key, str(number).ljust(500), pika.BasicProperties(delivery_mode=2)
            )
        channel.tx_commit()


class Collector:
    """Consumes numbered messages."""

    def __init__(self, client: Client, queue: str) -> None:
        self._consumer = client.consume(queue, auto_ack=True)

    @property
    def numbers(self) -> list[int]:
        return [int(message.body) for message in self._consumer.messages]

    def expect_all(self, numbers: range) -> None:
        """Each at least once, for as long as messages keep coming."""
        __tracebackhide__ = True
        while missing := set(numbers) - set(self.numbers):
            self._consumer.wait(len(self._consumer.messages) + min(len(missing), 1000))
        assert set(self.numbers) == set(numbers)
