"""Limits on bindings, patterns and the whole topology."""

from contextlib import ExitStack

import pytest
from pika import spec

from harness.capped import MIB, capped_node
from harness.churn import message, methods
from harness.crowd import Crowd, at_once
from harness.limits import LONG_TEXT, refusal
from harness.vhost import EVERYTHING
from harness.waiting import eventually

pytestmark = [pytest.mark.differs, pytest.mark.patience(300)]


def test_the_costliest_bindings_still_route(crowd):
    wire = crowd.wire().open("/")
    wire.call(spec.Queue.Declare(queue="q", exclusive=True), spec.Queue.DeclareOk)
    wire.call(spec.Queue.Bind(0, "q", "amq.topic", "#." + "*." * 120 + "#.z"), spec.Queue.BindOk)
    wanted = {f"w{n}": None for n in range(8000)} | {"x-match": "any", "zz": 1}
    wire.call(spec.Queue.Bind(0, "q", "amq.headers", "", arguments=wanted), spec.Queue.BindOk)
    wire.socket.sendall(message(b"", "amq.topic", "a." * 127 + "z") + message(b"", "amq.topic", "a." * 127))
    present = {f"h{n}": None for n in range(15000)}
    for value in 1, 2:
        wire.socket.sendall(message(b"", "amq.headers", headers=present | {"zz": value}))
    assert wire.call(spec.Queue.Declare(queue="q", passive=True), spec.Queue.DeclareOk).message_count == 2
    wire.send(spec.Queue.Bind(0, "q", "amq.topic", "#.#.#"))
    assert "at most 2 are allowed" in refusal(wire, spec.Channel.Close)


@pytest.mark.parametrize(
    ("path", "fields", "field"),
    [
        ("policies/%2F/p", {"definition": {"max-length": 1}}, "pattern"),
        ("permissions/%2F/u", EVERYTHING, "read"),
        ("topic-permissions/%2F/u", {"exchange": "amq.topic", "read": ""}, "write"),
    ],
)
def test_patterns(crowd, path, fields, field):
    crowd.api.put("users/u", {"password": "p", "tags": ""})
    crowd.api.put("permissions/%2F/u", EVERYTHING)
    for fits, costly, limit in [
        ("a" * 4096, "a" * 4097, "at most 4096 bytes"),
        ("(?!x)" * 32, "(?!x)" * 33, "at most 32 look-arounds"),
        ("(?!x)((?=b)){31}", "(?:(?:((?=b)){9999}){9999}){9999}", "at most 8192 characters"),
        ("^((?!x).)*$", r"(b{900}\g<1>?\g<1>?)", "no subroutine call"),
    ]:
        crowd.api.put(path, fields | {field: fits})
        for answer in at_once(10, lambda _, it=costly: crowd.api.request("PUT", path, fields | {field: it})):
            assert answer.status == 400 and limit in answer.json["reason"], answer.body


def test_a_pattern_that_backtracks_without_end_is_no_match(crowd):
    crowd.api.put("policies/%2F/p", {"pattern": r"^(a|aa|(?=a)a)+\1b", "definition": {"max-length": 1}})
    crowd.api.put(f"queues/%2F/{'a' * 255}", {"durable": True})
    assert not crowd.api.get(f"queues/%2F/{'a' * 255}").get("policy")


def test_a_super_stream_cannot_multiply_its_arguments_past_the_limit(crowd):
    body = {"binding_keys": [str(key) for key in range(1000)], "arguments": {"a": [None] * 60_000}}
    answer = crowd.api.request("PUT", "warren/super-streams/%2F/s", body)
    assert answer.status == 400 and "WARREN_MAX_TOPOLOGY_BYTES" in answer.json["reason"]


@pytest.mark.parametrize(
    ("declare", "at_least"),
    [
        (lambda name: spec.Queue.Declare(queue=name, durable=True, arguments=LONG_TEXT), 200),
        pytest.param(
            lambda name: spec.Queue.Bind(0, "q", "amq.direct", name, arguments={"a": [None] * 20_000}),
            20,
            marks=pytest.mark.long,
        ),
        pytest.param(
            lambda name: spec.Queue.Declare(queue=name, durable=True), 20_000, marks=pytest.mark.long
        ),
        pytest.param(
            lambda name: spec.Exchange.Declare(0, name, durable=True, arguments={"k": "v"}),
            50_000,
            marks=pytest.mark.long,
        ),
        pytest.param(lambda name: spec.Queue.Bind(0, "q", "amq.topic", name), 50_000, marks=pytest.mark.long),
        pytest.param(
            lambda name: spec.Queue.Bind(0, "q", "amq.topic", name + ".a" * 120), 3000, marks=pytest.mark.long
        ),
    ],
    ids=["long arguments", "many fields", "queues", "exchanges", "bindings", "long keys"],
)
@pytest.mark.patience(1200)
def test_the_topology_fits_the_node_and_a_restart(tmp_path, declare, at_least):
    script = methods(declare("########"))
    with capped_node(tmp_path) as node, ExitStack() as cleanup:
        crowd = Crowd(node, cleanup)
        crowd.api.put("queues/%2F/q", {"durable": True})

        def client(number):
            wire = crowd.wire().open("/")
            for made in range(100_000):
                wire.socket.sendall(script.replace(b"########", b"%02d%06d" % (number, made)))
                if b"PRECONDITION_FAILED" in (frame := wire.read_raw()):
                    assert b"limit of 89478485 bytes" in frame and b"WARREN_MAX_TOPOLOGY_BYTES" in frame
                    return made
            pytest.fail("there is no limit")

        made = sum(at_once(16, client))
        assert made >= at_least
        assert not crowd.api.get("nodes")[0]["mem_alarm"], "a full topology must leave room for publishers"
        crowd.assert_serves()
        node.restart()
        print(f"{made} made, peak: {node.peak_memory // MIB} MiB")
        for path in "queues/%2F/q", "queues/%2F/00000000", "exchanges/%2F/00000000":
            crowd.api.status("DELETE", path)
        eventually(lambda: crowd.api.status("PUT", "exchanges/%2F/x", {"type": "direct"}), 201)
