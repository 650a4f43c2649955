"""A vhost's stored bytes and publish rate, counted across nodes, and its queue defaults."""

import pytest
import rstream
from pika.exceptions import NackError

from harness.stream_wire import Code, Key
from harness.streams import letters
from harness.waiting import eventually

pytestmark = pytest.mark.differs

FULL = "the vhost is at its limit max-stored-bytes"
TOO_FAST = "the vhost is at its limit max-publish-rate"
# A one-letter message to the queue q, as it is stored.
LETTER_BYTES = 12


def limit(vhost, name, value):
    vhost.api.put(f"vhost-limits/{vhost}/{name}", {"value": value})


class Notices:
    """The reason of each `connection.blocked`, and None for each `connection.unblocked`."""

    def __init__(self, client):
        self.seen = []
        self._connection = client.connection
        self._connection.add_on_connection_blocked_callback(lambda _, it: self.seen.append(it.method.reason))
        self._connection.add_on_connection_unblocked_callback(lambda *_: self.seen.append(None))

    def expect(self, *reasons):
        count = len(reasons)
        eventually(lambda: self.seen[:count], list(reasons), self._connection.process_data_events)


def outcome(wire, publisher, id, body=b"a"):
    wire.publish(publisher, {id: body})
    key, fields = wire.read()
    assert fields.take("B") == publisher
    return Code.OK if key == Key.CONFIRM else Code(fields.list("QH")[0][1])


def test_a_full_vhost_nacks_and_says_why_while_it_drains(vhost, client, kind):
    neighbour = vhost.sibling()
    for each in (vhost, neighbour):
        each.queue(kind)
    limit(vhost, "max-stored-bytes", 3 * LETTER_BYTES)
    notices = Notices(client)
    assert client.offer("q", "abcde") == "abc"
    notices.expect(FULL)
    assert vhost.connect(node=1).offer("q", "x") == ""
    assert neighbour.connect().offer("q", "abcde") == "abcde"

    # On the publisher's own channel. What is unacknowledged still takes room.
    first = client.take("q")
    with pytest.raises(NackError):
        client.publish("q", "y")
    first.ack()
    notices.expect(FULL, None)
    client.publish("q", "f")
    client.expect("q", "bcf")


def test_without_confirms_a_full_vhost_holds_messages_back(vhost, client):
    vhost.queue("quorum")
    limit(vhost, "max-stored-bytes", 2 * LETTER_BYTES)
    vhost.home.publish("q", "ab")
    notices, channel = Notices(client), client.connection.channel()
    for body in "cdef":
        channel.basic_publish("", "q", body)
    notices.expect(FULL)
    assert vhost.describe()["messages"] == 2
    vhost.home.consume("q", auto_ack=True).expect("abcdef")


def test_headers_count_as_stored_bytes(vhost, client):
    vhost.queue("classic")
    limit(vhost, "max-stored-bytes", 1000)
    client.publish("q", [b""], headers={"padding": "x" * 1000})
    assert client.offer("q", "a") == ""


def test_lifting_a_limit_frees_its_publishers(vhost, api, client):
    vhost.queue("classic")
    limit(vhost, "max-publish-rate", 0)
    notices = Notices(client)
    assert client.offer("q", "a") == ""
    client.connection.channel().basic_publish("", "q", "b")
    notices.expect(TOO_FAST)
    api.delete(f"vhost-limits/{vhost}/max-publish-rate")
    notices.expect(TOO_FAST, None)
    client.expect("q", "b")


def test_a_fast_publisher_is_slowed_and_loses_nothing_by_closing(vhost, client):
    vhost.queue("quorum")
    limit(vhost, "max-publish-rate", 20)
    bodies = "abcdefghij" * 5
    notices, channel = Notices(client), client.connection.channel()
    for body in bodies:
        channel.basic_publish("", "q", body)
    notices.expect(TOO_FAST, None)
    client.connection.close()
    vhost.home.expect("q", bodies)


def test_a_fast_stream_publisher_waits(vhost, api, streams):
    streams.create()
    limit(vhost, "max-publish-rate", 1)
    wire = vhost.stream_wire().open(vhost.name)
    wire.call(Key.DECLARE_PUBLISHER, 0, "", "q")
    # This overdraws the rate by an hour.
    wire.append(0, dict.fromkeys(range(3600), b"a"))
    wire.publish(0, {3600: b"b"})
    eventually(lambda: "blocked" in [it["state"] for it in api.get(f"stream/connections/{vhost}")])
    assert vhost.describe()["messages"] == 3600
    limit(vhost, "max-publish-rate", 100)
    assert wire.expect(Key.CONFIRM).take("BIQ") == (0, 1, 3600)


def test_a_refused_named_publisher_stores_nothing_until_it_is_declared_again(vhost, streams):
    streams.create()
    wire = vhost.stream_wire(node=-1).open(vhost.name)
    named, unnamed = 0, 1
    wire.call(Key.DECLARE_PUBLISHER, named, "name", "q")
    wire.call(Key.DECLARE_PUBLISHER, unnamed, "", "q")
    assert outcome(wire, named, 1, b"a") == Code.OK
    limit(vhost, "max-stored-bytes", 1)
    assert outcome(wire, named, 2, b"b") == outcome(wire, unnamed, 1) == Code.PRECONDITION_FAILED
    streams.read().expect("a")

    limit(vhost, "max-stored-bytes", 1 << 20)
    assert outcome(wire, unnamed, 2, b"u") == Code.OK
    assert outcome(wire, named, 3, b"c") == Code.PRECONDITION_FAILED
    wire.call(Key.DELETE_PUBLISHER, named)
    wire.call(Key.DECLARE_PUBLISHER, named, "name", "q")
    wire.append(named, {2: b"b", 3: b"c"})
    streams.read().expect("aubc")


def test_rstream_is_confirmed_under_a_rate(vhost, streams):
    streams.create()
    limit(vhost, "max-publish-rate", 4)
    producer = streams.open(rstream.Producer)
    for pair in ("ab", "cd", "ef", "gh"):
        streams.confirmed(producer.send_batch, 2, "q", letters(pair))
    streams.read().expect("abcdefgh")


def test_queue_defaults_yield_to_arguments_and_policies(vhost, api, client):
    vhost.queue("classic", "plain")
    defaults = {"max-length": 1, "overflow": "reject-publish", "max-age": "1D"}
    api.put(f"vhosts/{vhost}", {"warren_queue_defaults": defaults})
    vhost.queue("classic", "longer", max_length=2)
    vhost.queue("classic", "ruled")
    vhost.policy(pattern="^ruled$", max_length=3)
    assert [client.offer(queue, "abcd") for queue in ("plain", "longer", "ruled")] == ["a", "ab", "abc"]
    assert api.get(f"vhosts/{vhost}")["warren_queue_defaults"] == defaults
    assert vhost.describe("plain")["warren_warnings"] == []

    refusal = api.request("PUT", f"vhosts/{vhost}", {"warren_queue_defaults": {"max-lenght": 1}})
    assert (refusal.status, "max-lenght" in refusal.json["reason"]) == (400, True)
    api.put(f"vhosts/{vhost}", {})
    assert client.offer("plain", "b") == "b"


def test_a_flood_that_yields_to_a_neighbour_still_arrives_whole(vhost, client):
    neighbour = vhost.sibling()
    for each in (vhost, neighbour):
        each.queue("quorum")
    light, flood = neighbour.connect(), client.connection.channel()
    bodies = [b"%04d" % number * 1024 for number in range(1000)]
    for number, body in enumerate(bodies):
        if number % 200 == 0:
            light.publish("q", "a")
        flood.basic_publish("", "q", body)
    assert [message.body for message in client.consume("q", auto_ack=True).wait(1000)] == bodies
    light.expect("q", "aaaaa")
