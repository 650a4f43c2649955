"""Black-box tests of a broker, through pika, rstream, an AMQP 1.0 client and the management API.

They start three nodes of WARREN_BIN, unless BROKER_AMQP, BROKER_STREAM and BROKER_HTTP name a running broker
whose administrator is guest/guest. `against-rabbitmq` uses that to confirm what they expect.
"""

import os
import signal
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("harness")

from harness.cluster import named_nodes, warren_nodes  # noqa: E402
from harness.estate import Estate  # noqa: E402
from harness.management import Management  # noqa: E402
from harness.streams import Streams  # noqa: E402
from harness.vhost import Vhost  # noqa: E402

HANG_SECONDS = 90


@pytest.fixture(scope="session")
def nodes(tmp_path_factory):
    if "BROKER_AMQP" in os.environ:
        yield named_nodes()
    elif "WARREN_BIN" in os.environ:
        with warren_nodes(os.environ["WARREN_BIN"], tmp_path_factory.mktemp("warren")) as started:
            yield started
    else:
        pytest.exit("set WARREN_BIN to the warren program, or BROKER_AMQP, BROKER_STREAM and BROKER_HTTP", 2)


@pytest.fixture(scope="session")
def is_warren(nodes):
    return "warren_version" in Management(nodes[0].http).get("overview")


@pytest.fixture(autouse=True)
def skip_on_rabbitmq(request, nodes, is_warren):
    for marker in ("since_4_3", "differs"):
        if request.node.get_closest_marker(marker) and not is_warren:
            assert "BROKER_AMQP" in os.environ, "Warren's overview must have warren_version"
            pytest.skip(marker)


@pytest.fixture(autouse=True)
def fail_instead_of_hanging(request):
    # pika waits for a reply for ever.
    (seconds,) = request.node.get_closest_marker("patience", pytest.mark.patience(HANG_SECONDS)).args
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"no end after {seconds} s"))
    signal.setitimer(signal.ITIMER_REAL, seconds, 10)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)


@pytest.fixture(autouse=True)
def show_logs(nodes):
    """pytest shows what this prints when the test has failed."""
    starts = {node.log: node.log.stat().st_size for node in nodes if node.log}
    yield
    for log, start in starts.items():
        with log.open("rb") as file:
            file.seek(start)
            print(f"{log}:\n{file.read().decode(errors='replace')[-4000:]}")


@pytest.fixture
def vhost(nodes):
    with ExitStack() as cleanup:
        yield Vhost(nodes, cleanup)


@pytest.fixture(scope="module")
def estate(nodes):
    with ExitStack() as cleanup:
        yield Estate(nodes, cleanup)


@pytest.fixture
def api(vhost):
    return vhost.api


@pytest.fixture
def client(vhost):
    return vhost.connect()


@pytest.fixture
def streams(vhost):
    with ExitStack() as cleanup:
        yield Streams(vhost, cleanup)


@pytest.fixture(params=["classic", "quorum"])
def kind(request):
    return request.param


@pytest.fixture
def amqp10(vhost):
    # Only these tests need Proton's native library.
    from harness.amqp10 import Amqp10

    with ExitStack() as cleanup:
        yield Amqp10(vhost, cleanup)
