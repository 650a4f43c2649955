"""A memory cgroup of either version, without swap."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Cgroup:
    path: Path
    is_v1: bool

    @property
    def launcher(self) -> list[str]:
        """Goes before a command, which is then inside from its first instruction."""
        return ["/bin/sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self.path / "cgroup.procs")]

    def oom_kills(self) -> int:
        return self._figure("memory.oom_control" if self.is_v1 else "memory.events", "oom_kill")

    def anonymous_bytes(self) -> int:
        return self._figure("memory.stat", "rss" if self.is_v1 else "anon")

    def cap(self, limit: int) -> None:
        if self.is_v1:
            (self.path / "memory.limit_in_bytes").write_text(str(limit))
            (self.path / "memory.swappiness").write_text("0")
            swap, value = self.path / "memory.memsw.limit_in_bytes", limit
        else:
            (self.path / "memory.max").write_text(str(limit))
            swap, value = self.path / "memory.swap.max", 0
        # A kernel that does not account for swap lacks the file.
        if swap.exists():
            swap.write_text(str(value))

    def _figure(self, file: str, name: str) -> int:
        return int(dict(line.split() for line in (self.path / file).read_text().splitlines())[name])


@contextmanager
def memory_cgroup(limit: int) -> Iterator[Cgroup]:
    """Whatever runs in it must have ended before it is left."""
    parent = _parent()
    group = Cgroup(parent.path / f"warren-test-{uuid.uuid4().hex[:12]}", parent.is_v1)
    try:
        try:
            group.path.mkdir()
            group.cap(limit)
        except OSError as error:
            raise RuntimeError(
                f"cannot make a memory cgroup under {parent.path}: {error}. Run as root, or in a delegated "
                "cgroup, as with `systemd-run --user --scope -p Delegate=yes make ...`."
            ) from None
        yield group
    finally:
        if group.path.exists():
            group.path.rmdir()


def _parent() -> Cgroup:
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {name: path.lstrip("/") for _, names, path in lines for name in names.split(",")}
    if "memory" in own:
        # A container often sees its own cgroup mounted as the root.
        path = ROOT / "memory" / own["memory"]
        return Cgroup(path if path.exists() else ROOT / "memory", is_v1=True)
    path = ROOT / own.get("", "")
    with suppress(OSError):
        (path / "cgroup.subtree_control").write_text("+memory")
        return Cgroup(path, is_v1=False)
    # Version 2 gives no controller to the children of a group that has processes, so it is a sibling.
    return Cgroup(path if path == ROOT else path.parent, is_v1=False)
