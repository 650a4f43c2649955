"""`vhost` is in the usual three nodes, and `far` in a second cluster."""

import os
from contextlib import ExitStack

import pytest

from harness.cluster import await_cluster, member_settings, reserved_address
from harness.links import Cable
from harness.process import Process
from harness.vhost import Vhost


@pytest.fixture(autouse=True)
def only_on_warren(is_warren):
    if not is_warren:
        pytest.skip("these tests bring their own RabbitMQ")


@pytest.fixture(scope="package")
def far_cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("far")
    with ExitStack() as stack:
        members = stack.enter_context(member_settings(directory, 3))
        for settings in members:
            # A node that a test has killed must be found again, to clean up.
            settings["WARREN_HTTP_LISTEN"] = stack.enter_context(reserved_address())
        processes = {
            it["WARREN_NODE_NAME"]: stack.enter_context(
                Process(os.environ["WARREN_BIN"], it, directory / f"{it['WARREN_NODE_NAME']}.log")
            )
            for it in members
        }
        await_cluster(processes.values())
        yield processes
        for process in processes.values():
            process.assert_unharmed()


@pytest.fixture
def far(far_cluster):
    with ExitStack() as cleanup:
        yield Vhost([process.node for process in far_cluster.values()], cleanup)


@pytest.fixture
def cable_to():
    with ExitStack() as stack:
        yield lambda vhost: stack.enter_context(Cable(vhost.nodes[0].amqp))
