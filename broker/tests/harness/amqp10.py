"""rabbitmq-amqp-python-client, with the waiting that tests need."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from rabbitmq_amqp_python_client import (
    AMQPMessagingHandler,
    Connection,
    Event,
    Message,
    RecoveryConfiguration,
)
from rabbitmq_amqp_python_client.qpid.proton import ProtonException

from .amqp10_wire import Amqp10Wire
from .vhost import Vhost
from .waiting import PATIENCE_SECONDS


class Inbox(AMQPMessagingHandler):
    """Keeps each delivery in the shape of its event, which the library reuses."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self.connection = connection
        self.consumer: Any = None
        self.arrived: list[Any] = []

    def on_amqp_message(self, event: Event) -> None:
        self.arrived.append(SimpleNamespace(message=event.message, delivery=event.delivery))

    def take(self) -> Any:
        self.connection._conn.wait(lambda: self.arrived, timeout=PATIENCE_SECONDS)
        return self.arrived.pop(0)

    def expect(self, bodies: str) -> list[Any]:
        __tracebackhide__ = True
        events = [self.take() for _ in bodies]
        assert "".join(bytes(event.message.body).decode() for event in events) == bodies
        return events

    def settle(self, verb: str, event: Any, *annotations: dict[str, Any]) -> None:
        """`verb` is a method of the library's delivery context."""
        getattr(self.delivery_context, verb)(event, *annotations)
        # The library writes only while it waits for something.
        self.connection.publisher().close()


class Amqp10:
    def __init__(self, vhost: Vhost, cleanup: ExitStack) -> None:
        self.vhost = vhost
        self._cleanup = cleanup

    @cached_property
    def connection(self) -> Connection:
        """Made at its first use: the library never returns from closing one whose node was killed."""
        return self.connect()

    def connect(self, user: str = "guest", password: str = "") -> Connection:
        password = password or ("guest" if user == "guest" else "secret")
        uri = f"amqp://{user}:{password}@{self.vhost.nodes[-1].amqp}/{self.vhost}"
        connection = Connection(uri, recovery_configuration=RecoveryConfiguration(active_recovery=False))
        connection.dial()
        self._cleanup.callback(close, connection)
        return connection

    def dial(self) -> Amqp10Wire:
        wire = Amqp10Wire(self.vhost.nodes[-1].amqp)
        self._cleanup.callback(wire.close)
        return wire

    def wire(self, user: str = "guest", window: int = 10_000, **options: Any) -> Amqp10Wire:
        """With a session on channel 0."""
        wire = self.dial()
        assert wire.log_in(user, "guest" if user == "guest" else "secret") == 0
        wire.open(self.vhost.name, **options)
        wire.begin(window)
        return wire

    def publish(self, address: str, bodies: Iterable[str | bytes], **properties: Any) -> None:
        """Each is accepted."""
        publisher = self.connection.publisher(address)
        for body in bodies:
            publisher.publish(Message(body.encode() if isinstance(body, str) else body, **properties))
        publisher.close()

    def consume(self, queue: str | None = "q", options: Any = None) -> Inbox:
        inbox = Inbox(self.connection)
        inbox.consumer = self.connection.consumer(queue and f"/queues/{queue}", inbox, options)
        return inbox


def close(connection: Connection) -> None:
    # Many tests have the broker end a link or the connection.
    with suppress(ProtonException):
        connection._conn.close()
