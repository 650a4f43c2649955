import pytest

from harness.management import Management
from harness.manual import run_page

pytestmark = pytest.mark.differs


def test_the_runbook_does_what_it_says_and_leaves_nothing(nodes, tmp_path):
    run_page(
        "runbook.md", tmp_path, {"WARREN_URL": f"http://{nodes[0].http}", "AMQP_ADDRESS": nodes[-1].amqp}
    )
    api = Management(nodes[0].http)
    assert not [name for name in api.names("vhosts") + api.names("users") if name.startswith("shop")]
    assert not list(tmp_path.iterdir())
