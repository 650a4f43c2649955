import os
import socket
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .management import Management
from .process import Node, Process
from .waiting import eventually

NODE_COUNT = 3


def named_nodes() -> list[Node]:
    """The running broker that BROKER_AMQP, BROKER_STREAM and BROKER_HTTP name: comma lists of host:port."""
    lists = (os.environ[f"BROKER_{name}"].split(",") for name in ("AMQP", "STREAM", "HTTP"))
    return [Node(*addresses) for addresses in zip(*lists, strict=True)]


@contextmanager
def warren_nodes(binary: str, directory: Path) -> Iterator[list[Node]]:
    with ExitStack() as stack:
        processes = [
            stack.enter_context(Process(binary, settings, directory / f"{settings['WARREN_NODE_NAME']}.log"))
            for settings in stack.enter_context(member_settings(directory, NODE_COUNT))
        ]
        await_cluster(processes)
        yield [process.node for process in processes]
        for process in processes:
            process.assert_unharmed()


def await_cluster(processes: Collection[Process]) -> None:
    """A node can be ready a heartbeat before its peers hear of it and add it to their lists."""

    def contacts(process: Process) -> int:
        return sum(node["reachable"] for node in Management(process.node.http).get("warren/cluster")["nodes"])

    for process in processes:
        process.await_ready()
    eventually(lambda: {contacts(process) for process in processes}, {len(processes)})


@contextmanager
def member_settings(directory: Path, count: int) -> Iterator[list[dict[str, str]]]:
    """The settings of each founder of a cluster."""
    with ExitStack() as stack:
        peers = [stack.enter_context(reserved_address()) for _ in range(count)]
        yield [
            {
                "WARREN_DATA_DIR": str(directory / f"node{index}"),
                "WARREN_NODE_NAME": f"node{index}",
                "WARREN_CLUSTER_LISTEN": address,
                "WARREN_PEERS": ",".join(peers),
                "WARREN_CLUSTER_SECRET": "the secret of a test cluster",
                "WARREN_LOG": os.environ.get("WARREN_LOG", "info"),
            }
            for index, address in enumerate(peers)
        ]


@contextmanager
def reserved_address() -> Iterator[str]:
    # Bound but not listening: the kernel gives the port to nobody else, yet the node can listen on it.
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"
