"""Nodes of WARREN_BIN, each under a memory cap of its own.

Leaving the context fails if a node has stopped, panicked or been killed for lack of memory.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .cgroup import Cgroup, memory_cgroup
from .cluster import NODE_COUNT, await_cluster, member_settings, reserved_address
from .process import ANY_PORTS, Process

MIB = 1 << 20
CAP = 256 * MIB
SAMPLE_SECONDS = 0.02


class CappedNode(Process):
    """Its addresses are in `node` and `listeners`, and stay the same over a restart."""

    def __init__(self, settings: dict[str, str], cgroup: Cgroup, open_files: int | None) -> None:
        self.data_dir = Path(settings["WARREN_DATA_DIR"])
        self.cgroup = cgroup
        self.peak_memory = 0
        """The most that `memory` has been in any sample. Set it to 0 to start again."""
        limiter = ["/bin/sh", "-c", f'ulimit -n {open_files} && exec "$@"', "sh"] if open_files else []
        log = self.data_dir.with_suffix(".log")
        super().__init__(os.environ["WARREN_BIN"], settings, log, cgroup.launcher + limiter)

    @property
    def pid(self) -> int:
        return self.child.pid

    def memory(self) -> int:
        """Anonymous memory in bytes: what the kernel cannot drop and read again."""
        used = self.cgroup.anonymous_bytes()
        self.peak_memory = max(self.peak_memory, used)
        return used

    def oom_kills(self) -> int:
        return self.cgroup.oom_kills()

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def restart(self) -> None:
        """As after a crash. Returns once the node is ready."""
        self.kill()
        self.start()
        self.await_ready()

    def assert_unharmed(self) -> None:
        __tracebackhide__ = True
        assert self.oom_kills() == 0, f"the node ran out of memory:\n{self.logged()[-4000:]}"
        super().assert_unharmed()


@contextmanager
def capped_node(
    directory: Path, cap: int = CAP, open_files: int | None = None, **settings: str
) -> Iterator[CappedNode]:
    """A cluster of one. Its data and its log go into `directory`."""
    with _capped({"WARREN_DATA_DIR": str(directory / "node")} | settings, cap, open_files) as node:
        node.await_ready()
        yield node


@contextmanager
def capped_cluster(
    directory: Path, count: int = NODE_COUNT, cap: int = CAP, open_files: int | None = None, **settings: str
) -> Iterator[list[CappedNode]]:
    with ExitStack() as stack:
        members = stack.enter_context(member_settings(directory, count))
        nodes = [stack.enter_context(_capped(member | settings, cap, open_files)) for member in members]
        await_cluster(nodes)
        yield nodes


@contextmanager
def _capped(settings: dict[str, str], cap: int, open_files: int | None) -> Iterator[CappedNode]:
    with ExitStack() as stack:
        ports = {name: stack.enter_context(reserved_address()) for name in ANY_PORTS}
        node = CappedNode(ports | settings, stack.enter_context(memory_cgroup(cap)), open_files)
        stack.enter_context(node)
        stack.enter_context(_sampling(node))
        try:
            yield node
        except Exception as error:
            error.add_note(
                f"{node.log}: exit code {node.child.poll()}, {node.oom_kills()} out-of-memory kills, "
                f"peak {node.peak_memory // MIB} MiB\n{node.logged()[-2000:]}"
            )
            raise
        node.assert_unharmed()


@contextmanager
def _sampling(node: CappedNode) -> Iterator[None]:
    done = threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            node.memory()

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
