import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .process import Node, Process


@contextmanager
def lone_node(directory: Path, **settings: str) -> Iterator[Node]:
    """A cluster of one node of WARREN_BIN, which is killed at the end."""
    with Process(os.environ["WARREN_BIN"], {"WARREN_DATA_DIR": str(directory)} | settings) as process:
        process.await_ready()
        yield process.node
