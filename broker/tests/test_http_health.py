"""Health checks, channels, and closing a user's connections."""

from contextlib import ExitStack
from datetime import datetime, timedelta

import pytest
from pika import spec

from harness.lone_node import lone_node
from harness.management import Management, assert_has, escape
from harness.tls import Certificates, tls_node
from harness.vhost import Vhost
from harness.waiting import eventually


@pytest.mark.parametrize(
    ("check", "status"),
    [
        ("alarms", 200),
        ("protocol-listener/amqp091,http", 200),
        ("protocol-listener/mqtt", 503),
        ("port-listener/1", 503),
        ("port-listener/amqp", 400),
        ("certificate-expiration/1/years", 200),
        ("certificate-expiration/1/eons", 400),
    ],
)
def test_a_check_answers_with_its_status(api, check, status):
    response = api.request("GET", f"health/checks/{check}")
    assert (response.status, response.json.get("status")) == (status, {200: "ok", 503: "failed"}.get(status))


@pytest.mark.differs
def test_an_alarm_fails_its_checks_and_refuses_a_publish(tmp_path):
    with lone_node(tmp_path, WARREN_DISK_ALARM_BYTES=str(2**60), WARREN_NODE_NAME="full") as node:
        api = Management(node.http)
        for check in ("alarms", "local-alarms"):
            eventually(lambda check=check: api.status("GET", f"health/checks/{check}"), 503)
        assert api.request("GET", "health/checks/alarms").json["alarms"] == [
            {"node": "full", "resource": "disk"}
        ]
        message = {"routing_key": "", "payload": "", "payload_encoding": "string"}
        assert "disk alarm" in api.request("POST", "exchanges/%2F/amq.fanout/publish", message).json["reason"]


@pytest.mark.differs
def test_a_certificate_fails_the_check_that_looks_past_its_end(tmp_path):
    certificates = Certificates(tmp_path)
    certificates.issue(not_after=datetime.now() + timedelta(days=10))
    with tls_node(tmp_path / "node", **certificates.settings) as node:
        api = Management(f"127.0.0.1:{node.ports['http']}")
        eventually(lambda: api.status("GET", "health/checks/certificate-expiration/1/weeks"), 200)
        assert api.status("GET", "health/checks/certificate-expiration/2/weeks") == 503


@pytest.mark.differs
def test_a_node_at_its_limit_on_connections_says_so(tmp_path):
    with lone_node(tmp_path, WARREN_MAX_CONNECTIONS="2") as node, ExitStack() as cleanup:
        vhost = Vhost([node], cleanup)
        for expected in (200, 503):
            vhost.connect()
            for check in ("below-node-connection-limit", "ready-to-serve-clients"):
                assert vhost.api.status("GET", f"health/checks/{check}") == expected


def test_a_channel_shows_its_mode_and_what_it_holds(vhost, api, client):
    vhost.queue("classic")
    client.publish("q", "abc")
    client.consume("q", prefetch=2).expect("ab")

    def consuming():
        return [it for it in api.get(f"vhosts/{vhost}/channels") if it.get("messages_unacknowledged") == 2]

    eventually(lambda: len(consuming()), 1)
    (channel,) = consuming()
    assert_has(channel, {"consumer_count": 1, "prefetch_count": 2, "confirm": False, "user": "guest"})
    assert api.get(f"channels/{escape(channel['name'])}")["consumer_details"][0]["queue"]["name"] == "q"
    siblings = api.get(f"connections/{escape(channel['connection_details']['name'])}/channels")
    assert sorted(it["confirm"] for it in siblings) == [False, True]


def test_all_of_a_users_connections_are_closed_at_once(vhost, api):
    user = vhost.user()
    wires = [vhost.wire(node).open(vhost.name, user=user) for node in (0, -1)]
    eventually(lambda: len(api.get(f"connections/username/{user}")), 2)
    api.delete(f"connections/username/{user}")
    assert [wire.expect(spec.Connection.Close).reply_code for wire in wires] == [320, 320]
