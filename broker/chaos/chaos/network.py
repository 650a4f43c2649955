"""A network namespace for each node, on a bridge. The clients are on the bridge itself."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from .system import command

CLIENTS = "10.0.0.254"
CLUSTER_PORT = 25672


class Cut(NamedTuple):
    source: str
    target: str
    only_dialled: bool = False
    """Spares the connections that the target made. Otherwise those stall too, for want of TCP's acks."""


class Network:
    def __init__(self) -> None:
        self._hosts: list[str] = []

    async def create(self) -> None:
        await _ip(
            "link set lo up",
            "link add name switch address 02:00:00:00:00:01 type bridge",
            f"address add {CLIENTS}/16 dev switch",
            "link set switch up",
        )

    async def add_host(self) -> str:
        """Returns its address, which also names its namespace."""
        number = len(self._hosts)
        host, port = f"10.0.{1 + number // 250}.{1 + number % 250}", f"port{number}"
        self._hosts.append(host)
        await _ip(
            f"netns add {host}",
            f"link add name {port} type veth peer name eth0 netns {host}",
            f"link set {port} master switch up",
        )
        await _ip("link set lo up", f"address add {host}/16 dev eth0", "link set eth0 up", host=host)
        return host

    async def cut(self, cuts: Iterable[Cut]) -> None:
        """Drops packets as they arrive, so that their sender learns nothing."""
        rules: dict[str, str] = {}
        for source, target, only_dialled in cuts:
            port = f"tcp dport {CLUSTER_PORT}" if only_dialled else ""
            rules[target] = rules.get(target, "") + f"ip saddr {source} {port} drop\n"
        table = "table ip partition {{\nchain input {{\ntype filter hook input priority 0\n{}}}\n}}\n"
        await asyncio.gather(*(_nft(host, table.format(drops)) for host, drops in rules.items()))

    async def mend(self, cuts: Iterable[Cut]) -> None:
        targets = {cut.target for cut in cuts}
        await asyncio.gather(*(_nft(host, "delete table ip partition\n") for host in targets))


def inside(host: str) -> list[str]:
    """What to put before a command to run it on that host."""
    return [] if host == CLIENTS else ["nsenter", f"--net=/run/netns/{host}"]


async def _ip(*lines: str, host: str = CLIENTS) -> None:
    await command(*inside(host), "ip", "-batch", "-", stdin="\n".join(lines) + "\n")


async def _nft(host: str, script: str) -> None:
    await command(*inside(host), "nft", "--file", "-", stdin=script)
