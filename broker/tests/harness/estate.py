"""A vhost with one object of each kind, for tables of who may touch them."""

import re
from contextlib import ExitStack
from typing import Any

from pika import spec

from .cluster import Node
from .management import fields
from .stream_wire import Code, Key, StreamWire
from .vhost import EVERYTHING, Vhost
from .wire import Wire

NOTHING = dict.fromkeys(EVERYTHING, "")


def all_but(need: str) -> dict[str, str]:
    """Every permission but one on one name. A need is such as `read queue q`, or `read|write queue q`."""
    rights, _, name = need.split()
    return EVERYTHING | dict.fromkeys(rights.split("|"), f"^(?!{re.escape(name)}$)")


def only(needs: list[str]) -> dict[str, str]:
    def pattern(right: str) -> str:
        names = [name for rights, _, name in map(str.split, needs) if rights.split("|")[0] == right]
        return "|".join(f"^{re.escape(name)}$" for name in names)

    return {right: pattern(right) for right in EVERYTHING}


def for_super_stream(name: str) -> list[str]:
    """What it takes to make or delete one that has a single partition."""
    exchange = [f"{right} exchange {name}" for right in ("configure", "read")]
    return exchange + [f"{right} queue {name}-0" for right in ("configure", "write")]


class Estate:
    """Tests may delete `q`, `e`, `s` and `super`, and make what is named `new`. `furnish` undoes that.

    The resident consumes the queue `held`, and publishes and subscribes to the stream `busy`.
    """

    def __init__(self, nodes: list[Node], cleanup: ExitStack) -> None:
        self.vhost = Vhost(nodes, cleanup)
        self.api = self.vhost.api
        self.vacant, self.elsewhere = self.vhost.sibling(), self.vhost.sibling()
        self.stranger = self.elsewhere.user("administrator")
        self.resident = self.vhost.user("management")
        self.visitor = self.vhost.user()
        self.vhost.queue("classic", "held")
        self.vhost.home.publish("held", "h")
        self.vhost.queue("stream", "busy")

    def permit(self, permissions: dict[str, str]) -> None:
        """What the visitor may do, here and in the vacant vhost."""
        for vhost in (self.vhost, self.vacant):
            self.api.put(f"permissions/{vhost}/{self.visitor}", permissions)

    def consume_as_resident(self) -> Wire:
        """On channel 1, under the consumer tag `c`, it holds delivery 1."""
        wire = self.vhost.wire().open(self.vhost.name, user=self.resident)
        wire.call(spec.Basic.Consume(queue="held", consumer_tag="c"), spec.Basic.ConsumeOk)
        wire.expect(spec.Basic.Deliver)
        assert [wire.read(), wire.read()][1].fragment == b"h"
        return wire

    def stream_as_resident(self) -> StreamWire:
        """It has publisher 0, and subscription 0 with no credit."""
        wire = self.vhost.stream_wire().open(self.vhost.name, user=self.resident)
        wire.call(Key.DECLARE_PUBLISHER, 0, "", "busy")
        assert wire.subscribe(0, "busy", credit=0) == Code.OK
        return wire

    def furnish_queues(self) -> None:
        channel = self.vhost.home.channel
        channel.queue_delete("new")
        channel.exchange_delete("new")
        channel.exchange_declare("e", durable=True)
        if not channel.queue_declare("q", durable=True).method.message_count:
            self.vhost.home.publish("q", "a")
        channel.queue_bind("q", "e", "bound")
        channel.exchange_bind("e", "amq.direct", "bound")
        channel.queue_unbind("q", "e", "new")
        channel.exchange_unbind("e", "amq.direct", "new")

    def furnish_streams(self) -> None:
        present = self.queues()
        for name in {"new", "new-0"}.intersection(present):
            self.api.delete(f"queues/{self.vhost}/{name}")
        self.vhost.home.channel.exchange_delete("new")
        if "s" not in present:
            self.vhost.queue("stream", "s")
            self.vhost.home.publish("s", "a")
        if "super-0" not in present:
            self.api.put(f"stream/super-streams/{self.vhost}/super", {"partitions": 1})

    def queues(self) -> list[str]:
        return [it["destination"] for it in self.api.get(f"bindings/{self.vhost}") if not it["source"]]

    def state(self) -> dict[str, Any]:
        """The topology, and the ready messages and consumers of `q` and `held`."""
        like = dict.fromkeys(["name", "type", "arguments", "warren_owner"])
        counted = sorted({"q", "held"} & {*self.queues()})
        counts = (self.vhost.home.channel.queue_declare(name, passive=True).method for name in counted)
        return {
            "exchanges": sorted(str(fields(it, like)) for it in self.api.get(f"exchanges/{self.vhost}")),
            "bindings": sorted(map(str, self.api.get(f"bindings/{self.vhost}"))),
            "counts": [(it.queue, it.message_count, it.consumer_count) for it in counts],
        }
