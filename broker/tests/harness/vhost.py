import uuid
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from .client import Client
from .management import Management
from .process import Node
from .stream_wire import StreamWire
from .wire import Wire

EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


def dashed(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    return {prefix + name.replace("_", "-"): value for name, value in settings.items()}


class Vhost:
    """One test's own vhost.

    Queues are declared on the first node, which therefore leads them. Clients connect to the last node,
    and HTTP goes to the second, so in a cluster every test crosses nodes.
    """

    def __init__(self, nodes: list[Node], cleanup: ExitStack) -> None:
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        self.nodes = nodes
        self.api = Management(nodes[1 % len(nodes)].http)
        self._cleanup = cleanup
        self.api.put(f"vhosts/{self.name}", {})
        cleanup.callback(self.api.status, "DELETE", f"vhosts/{self.name}")
        self.api.put(f"permissions/{self.name}/guest", EVERYTHING)

    def __str__(self) -> str:
        return self.name

    def sibling(self) -> "Vhost":
        return Vhost(self.nodes, self._cleanup)

    def connect(self, user: str = "guest", password: str = "", node: int = -1, **options: Any) -> Client:
        password = password or ("guest" if user == "guest" else "secret")
        client = Client(self.nodes[node].amqp, options.pop("vhost", self.name), user, password, **options)
        self._cleanup.callback(client.close)
        return client

    def wire(self, node: int = -1) -> Wire:
        wire = Wire(self.nodes[node].amqp)
        self._cleanup.callback(wire.close)
        return wire

    def stream_wire(self, node: int = 0) -> StreamWire:
        """On the first node by default: RabbitMQ takes publishers only where the stream's leader is."""
        wire = StreamWire(self.nodes[node].stream)
        self._cleanup.callback(wire.close)
        return wire

    @cached_property
    def home(self) -> Client:
        return self.connect(node=0)

    def queue(self, kind: str, name: str = "q", **arguments: Any) -> None:
        """Declares a durable queue. `max_length=1` stands for the argument x-max-length."""
        self.home.channel.queue_declare(
            name, durable=True, arguments=dashed(arguments | {"queue_type": kind}, "x-")
        )

    def graveyard(self, name: str = "dead") -> None:
        """A fanout exchange and a classic queue of that name, to dead-letter into."""
        self.queue("classic", name)
        self.home.channel.exchange_declare(name, "fanout")
        self.home.channel.queue_bind(name, name)

    def policy(
        self,
        name: str = "p",
        pattern: str = "^q$",
        priority: int = 0,
        apply_to: str = "queues",
        operator: bool = False,
        **definition: Any,
    ) -> None:
        body = {
            "pattern": pattern,
            "priority": priority,
            "apply-to": apply_to,
            "definition": dashed(definition),
        }
        self.api.put(f"{'operator-' if operator else ''}policies/{self}/{name}", body)

    def user_name(self) -> str:
        """A name of the test's own. A user who has it is deleted afterwards."""
        name = f"user-{uuid.uuid4().hex[:8]}"
        self._cleanup.callback(self.api.status, "DELETE", f"users/{name}")
        return name

    def user(self, tags: str = "", permitted: bool = True, **permissions: str) -> str:
        """A user with the password "secret", and every permission here that `permissions` does not narrow."""
        name = self.user_name()
        self.api.put(f"users/{name}", {"password": "secret", "tags": tags})
        if permitted:
            self.api.put(f"permissions/{self}/{name}", EVERYTHING | permissions)
        return name

    def describe(self, queue: str = "q") -> Any:
        return self.api.get(f"queues/{self}/{queue}")

    def resource(self, name: str = "q", kind: str = "queue") -> str:
        """How reply texts name a queue or exchange."""
        return f"{kind} '{name}' in vhost '{self}'"
