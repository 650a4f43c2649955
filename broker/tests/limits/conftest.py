"""Each limit on what a client sends, at the limit and just over it, against a node with 256 MiB."""

from contextlib import ExitStack

import pytest

from harness.capped import MIB, capped_node
from harness.crowd import Crowd, allow_many_sockets


@pytest.fixture
def start(tmp_path):
    allow_many_sockets()
    with ExitStack() as cleanup:
        crowds = []

        def start(**settings):
            crowds.append(Crowd(cleanup.enter_context(capped_node(tmp_path, **settings)), cleanup))
            return crowds[-1]

        yield start
        for crowd in crowds:
            crowd.assert_serves()
            print(f"peak: {crowd.node.peak_memory // MIB} MiB")


@pytest.fixture
def crowd(start):
    return start()
