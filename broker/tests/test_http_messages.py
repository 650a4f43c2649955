"""Publishing, getting, browsing and tracing through the management API."""

import base64

import pytest

from harness.management import assert_has
from harness.waiting import eventually

PROPERTIES = {
    "content_type": "text/plain",
    "headers": {"a": 1, "b": {"c": ["d", True]}},
    "delivery_mode": 2,
    "priority": 3,
    "correlation_id": "é",
    "expiration": "600000",
    "timestamp": 1_700_000_000,
    "type": "order",
    "user_id": "guest",
}


def publish(vhost, payload="a", exchange="amq.default", key="q", **more):
    body = {"routing_key": key, "properties": {}, "payload": payload, "payload_encoding": "string"}
    return vhost.api.request("POST", f"exchanges/{vhost}/{exchange}/publish", body | more)


def get(vhost, ackmode="ack_requeue_true", count=10, **more):
    body = {"ackmode": ackmode, "count": count, "encoding": "auto"} | more
    return vhost.api.post(f"queues/{vhost}/q/get", body).json


def browse(vhost, **body):
    return vhost.api.post(f"warren/queues/{vhost}/q/browse", body).json


def payloads(messages):
    return "".join(message["payload"] for message in messages)


def test_a_message_keeps_its_properties_and_bytes(vhost, client, kind):
    vhost.queue(kind)
    binary = base64.b64encode(b"\xff\x00").decode()
    for _ in range(2):
        assert publish(vhost, binary, payload_encoding="base64", properties=PROPERTIES).json == {
            "routed": True
        }
    taken = client.take("q", auto_ack=True)
    assert (taken.body, taken.properties.type, taken.headers["b"]) == (
        b"\xff\x00",
        "order",
        {"c": ["d", True]},
    )
    (shown,) = get(vhost, "ack_requeue_false")
    assert_has(shown, {"payload": binary, "payload_encoding": "base64", "payload_bytes": 2})
    assert_has(shown, {"exchange": "", "routing_key": "q", "redelivered": False, "message_count": 0})
    assert_has(shown["properties"], PROPERTIES)


def test_a_publisher_hears_of_no_route_and_of_a_full_queue(vhost):
    vhost.queue("classic", max_length=1, overflow="reject-publish")
    assert publish(vhost, key="none").json == {"routed": False}
    assert [publish(vhost, text).status for text in "ab"] == [200, 400]
    vhost.home.expect("q", "a")


def test_copies_go_out_and_blind_ones_stay_hidden(vhost, client):
    for name in ("q", "cc", "bcc"):
        vhost.queue("classic", name)
    assert publish(vhost, properties={"headers": {"CC": ["cc"], "BCC": ["bcc"]}}).json == {"routed": True}
    for name in ("q", "cc", "bcc"):
        assert client.expect(name, "a")[0].headers == {"CC": ["cc"]}


@pytest.mark.parametrize(
    "wrong",
    [
        {"payload_encoding": "rot13"},
        {"payload": "!", "payload_encoding": "base64"},
        {"payload": 1},
        {"properties": {"user_id": "another"}},
        {"properties": {"expiration": "soon"}},
        pytest.param({"properties": {"priority": 256}}, marks=pytest.mark.differs),
        pytest.param({"properties": {"type": "a" * 256}}, marks=pytest.mark.differs),
        pytest.param({"properties": {"headers": {"k" * 256: 1}}}, marks=pytest.mark.differs),
        pytest.param({"properties": {"content-type": "a"}}, marks=pytest.mark.differs),
        pytest.param({"routing_key": "k" * 256}, marks=pytest.mark.differs),
    ],
)
def test_a_wrong_message_is_refused(vhost, wrong):
    vhost.queue("classic")
    assert publish(vhost, **wrong).status == 400
    vhost.home.expect("q", "")


@pytest.mark.differs
def test_a_publish_meets_topic_permissions_and_quotas(vhost, api):
    vhost.queue("classic")
    api.put(f"topic-permissions/{vhost}/guest", {"exchange": "amq.topic", "write": "^mine$", "read": ""})
    assert publish(vhost, exchange="amq.topic", key="mine").status == 200
    assert (
        publish(vhost, exchange="amq.topic", key="mine", properties={"headers": {"CC": ["x"]}}).status == 401
    )
    api.put(f"vhost-limits/{vhost}/max-stored-bytes", {"value": 100})
    assert publish(vhost, "a" * 200).status == 200
    assert "max-stored-bytes" in publish(vhost).json["reason"]


def test_a_get_takes_or_leaves_the_first_ready_messages(vhost, client, kind):
    vhost.graveyard()
    vhost.queue(kind, dead_letter_exchange="dead")
    client.publish("q", "abcde")
    assert client.take("q").text == "a"
    assert payloads(get(vhost, "ack_requeue_false", 1)) == "b"
    assert payloads(get(vhost, "reject_requeue_false", 1)) == "c"
    assert [(it["payload"], it["message_count"]) for it in get(vhost)] == [("d", 1), ("e", 0)]
    client.expect("dead", "c")
    client.expect("q", "de")
    assert get(vhost) == get(vhost, "ack_requeue_false") == []


def test_a_payload_is_cut_on_request(vhost, client):
    vhost.queue("classic")
    client.publish("q", ["abcdef"])
    assert_has(get(vhost, truncate=2)[0], {"payload": "ab", "payload_bytes": 6})


@pytest.mark.differs
def test_looking_is_no_delivery(vhost, client):
    vhost.queue("quorum", delivery_limit=1)
    client.publish("q", "a")
    for _ in range(3):
        assert payloads(get(vhost, "reject_requeue_true")) == "a"
    assert not client.take("q").method.redelivered


@pytest.mark.differs
def test_a_large_answer_ends_early_and_takes_only_what_it_shows(vhost, client):
    vhost.queue("classic")
    client.publish("q", [letter * 1_500_000 for letter in "abc"])
    assert [it["payload"][0] for it in get(vhost, "ack_requeue_false")] == ["a", "b"]
    client.expect_ready("q", 1)


@pytest.mark.differs
def test_browsing_shows_every_live_message_by_priority(vhost, client):
    vhost.queue("quorum", delayed_retry_type="all", delayed_retry_min=600_000)
    client.publish("q", "abc", priority=1)
    client.take("q")
    client.take("q").reject(requeue=True)
    client.publish("q", "de", priority=9)
    eventually(lambda: vhost.describe()["messages_delayed"], 1)
    seen, page = [], {"next": None}
    for _ in range(3):
        page = browse(vhost, count=2, **{"from": page["next"]})
        seen += [(it["payload"], it["state"]) for it in page["messages"]]
    assert page["next"] is None
    assert seen == [("d", "ready"), ("e", "ready"), ("a", "unacknowledged"), ("b", "delayed"), ("c", "ready")]


@pytest.mark.differs
def test_a_stream_is_browsed_from_any_offset_and_never_emptied(vhost, api, client):
    vhost.queue("stream")
    assert browse(vhost) == {"messages": [], "next": None}
    client.publish("q", "abc")
    assert publish(vhost, "d").json == {"routed": True}
    page = browse(vhost, count=2, **{"from": "1"})
    assert (payloads(page["messages"]), page["next"]) == ("bc", "3")
    assert browse(vhost, **{"from": "99"})["messages"] == []
    taking = {"ackmode": "ack_requeue_false", "count": 1, "encoding": "auto"}
    assert api.status("POST", f"queues/{vhost}/q/get", taking) == 400
    assert payloads(get(vhost)) == "abcd"


@pytest.mark.differs
def test_a_trace_gives_the_route_and_the_reasons(vhost, api, client):
    for name in ("eu", "us", "gold", "rest"):
        vhost.queue("classic", name)
    channel = client.channel
    channel.exchange_declare("orders", "topic")
    channel.exchange_declare("tiers", "headers", arguments={"alternate-exchange": "amq.fanout"})
    channel.queue_bind("eu", "orders", "eu.*")
    channel.queue_bind("us", "orders", "us.*")
    channel.exchange_bind("tiers", "orders", "#")
    channel.exchange_bind("orders", "amq.fanout")
    channel.queue_bind("gold", "tiers", arguments={"tier": "gold", "paid": True})
    channel.queue_bind("rest", "amq.fanout")
    message = {"routing_key": "eu.paid", "properties": {"headers": {"tier": "tin", "paid": True}}}
    trace = api.post(f"warren/exchanges/{vhost}/orders/trace", message).json

    assert trace["queues"] == ["eu", "rest"]
    steps = [(it["exchange"], it["alternate_exchange"]) for it in trace["steps"]]
    assert steps == [("orders", None), ("tiers", "amq.fanout"), ("amq.fanout", None)]
    reasons = {it["destination"]: it["reason"] for step in trace["steps"] for it in step["bindings"]}
    assert reasons == dict.fromkeys(["eu", "tiers", "orders", "rest"]) | {
        "us": "the routing key does not fit the pattern",
        "gold": "these headers are missing or differ: tier",
    }
    client.expect("eu", "")


@pytest.mark.differs
def test_another_site_cannot_use_a_browsers_login(vhost, api):
    vhost.queue("classic")
    for site, status in [("cross-site", 400), ("same-site", 400), ("same-origin", 204)]:
        assert api.status("DELETE", f"queues/{vhost}/q/contents", sec_fetch_site=site) == status
