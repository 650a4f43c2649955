"""`warrenctl backup` and `restore`, between nodes of WARREN_BIN that each test starts."""

import json
import os
import signal
import struct
import subprocess
from contextlib import ExitStack
from copy import copy
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count
from pathlib import Path

import pytest

from harness.lone_node import lone_node
from harness.management import Management
from harness.stream_wire import Code, Key, data_section, sized
from harness.vhost import Vhost
from harness.waiting import PATIENCE_SECONDS, eventually

pytestmark = pytest.mark.skipif("WARREN_BIN" not in os.environ, reason="needs nodes of its own")

MIB = 1 << 20
FORMAT_1 = Path(__file__).parents[1] / "ctl/tests/data/format-1.backup"
TYPED = {
    "when": datetime(2020, 1, 2, tzinfo=UTC),
    "price": Decimal("3.14"),
    "raw": b"\xff\0",
    "wide": 1 << 40,
}
LISTS = "users permissions topic-permissions exchanges policies operator-policies vhost-limits user-limits"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack, tmp_path):
    numbers = count()
    return lambda **settings: stack.enter_context(lone_node(tmp_path / f"node{next(numbers)}", **settings))


@pytest.fixture
def source(start, stack):
    return Vhost([start()], stack)


@pytest.fixture
def target(start, source):
    return moved(source, start())


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup"


def moved(vhost, node, name=None):
    """The same vhost on a node that does not have it yet."""
    other = copy(vhost)
    other.nodes, other.api, other.name = [node], Management(node.http), name or vhost.name
    vars(other).pop("home", None)
    return other


def command(vhost, *words):
    program = Path(os.environ["WARREN_BIN"]).with_name("warrenctl")
    return [program, "--url", f"http://{vhost.nodes[0].http}", *words]


def warrenctl(vhost, *words, status=0, **options):
    """Returns all that it printed."""
    done = subprocess.run(command(vhost, *words), env={}, capture_output=True, timeout=80, **options)
    assert done.returncode == status, (done.stdout, done.stderr)
    return (done.stdout + done.stderr).decode()


def carry(source, target, file, status=0):
    warrenctl(source, "backup", file)
    return warrenctl(target, "restore", file, status=status)


def paused_backup(source, stack):
    """A backup that has written this much, and waits for its pipe in the first large page."""
    backup = stack.enter_context(
        subprocess.Popen(command(source, "backup", "-"), env={}, stdout=subprocess.PIPE)
    )
    stack.callback(backup.kill)
    head = backup.stdout.read(100_000)

    def finish(file):
        file.write_bytes(head + backup.stdout.read())
        assert backup.wait(PATIENCE_SECONDS) == 0

    return finish


def furnish(vhost):
    """Something of everything. The backup of format 1 was made of this, in the vhost 'shop'."""
    api, channel = vhost.api, vhost.home.channel
    api.put(f"vhosts/{vhost}", {"description": "shop", "warren_queue_defaults": {"max-length": 99}})
    api.put("users/app", {"password": "former", "tags": "monitoring"})
    api.put("users/app", {"password": "secret", "tags": "monitoring", "warren_password_overlap_seconds": 600})
    api.put(f"permissions/{vhost}/app", {"configure": "^$", "write": ".*", "read": ".*"})
    api.put(f"topic-permissions/{vhost}/app", {"exchange": "amq.topic", "write": "^{username}", "read": ""})
    api.put("user-limits/app/max-channels", {"value": 50})
    api.put(f"vhost-limits/{vhost}/max-connections", {"value": 50})
    api.put(f"stream/super-streams/{vhost}/parts", {"partitions": 2})
    vhost.policy(pattern="^quorum$", delivery_limit=7)
    vhost.policy(pattern="^quorum$", operator=True, max_length=50)
    vhost.queue("classic", "classic", max_priority=5)
    vhost.queue(
        "quorum",
        "quorum",
        dead_letter_exchange="later",
        dead_letter_strategy="at-least-once",
        overflow="reject-publish",
    )
    channel.exchange_declare("typed", "headers", durable=True)
    for queue in ("classic", "quorum"):
        channel.queue_bind(queue, "typed", arguments=TYPED)
    vhost.home.publish("key", "hab", "typed", headers=TYPED, message_id="id", priority=1)
    vhost.home.take("quorum").reject(requeue=False)
    vhost.home.take("quorum").reject(requeue=True)
    vhost.home.take("classic").ack()
    vhost.home.take("classic")
    vhost.home.publish("key", "c", "typed", headers=TYPED, priority=5)

    wire = vhost.stream_wire().open(vhost.name)
    wire.call(Key.DECLARE_PUBLISHER, 0, "writer", "parts-0")
    for id, region in enumerate(["eu", "us", "eu"], 1):
        entry = struct.pack(">QH", id, 2) + region.encode() + sized(data_section(str(id).encode()))
        wire.send(Key.PUBLISH, 0, [entry], version=2)
        wire.expect(Key.CONFIRM)
    wire.send(Key.STORE_OFFSET, "reader", "parts-0", struct.pack(">Q", 1))
    assert wire.call(Key.QUERY_OFFSET, "reader", "parts-0").take("Q") == 1


def expect_furnished(vhost):
    app = vhost.connect("app")
    c, a, b = app.expect("classic", "cab")
    assert [message.method.redelivered for message in (c, a, b)] == [False, True, False]
    assert (b.method.exchange, b.method.routing_key, b.properties.message_id) == ("typed", "key", "id")
    assert (b.headers, b.properties.priority) == (TYPED, 1)
    a, c, b = app.expect("quorum", "acb")
    assert (a.headers["x-delivery-count"], a.headers["x-acquired-count"], b.headers) == (1, 1, TYPED)
    app.publish("", "d", "typed", headers=TYPED)
    app.expect("classic", "d")

    assert (vhost.describe("quorum")["messages_dlx"], vhost.describe("quorum")["policy"]) == (1, "p")
    vhost.graveyard("later")
    assert app.take("later").headers["x-first-death-reason"] == "rejected"

    wire = vhost.stream_wire().open(vhost.name)
    assert wire.call(Key.QUERY_OFFSET, "reader", "parts-0").take("Q") == 1
    assert wire.call(Key.QUERY_SEQUENCE, "writer", "parts-0").take("Q") == 3
    assert len(vhost.api.get(f"warren/super-streams/{vhost}/parts")["partitions"]) == 2
    filtered = app.consume("parts-0", 10, arguments={"x-stream-offset": "first", "x-stream-filter": "eu"})
    assert [message.headers["x-stream-offset"] for message in filtered.expect("13")] == [0, 2]


def chunks(vhost, stream, how_many):
    """As they are delivered, with their offsets and times."""
    wire = vhost.stream_wire().open(vhost.name)
    assert wire.subscribe(0, stream, credit=how_many) == Code.OK
    return [wire.expect(Key.DELIVER).rest for _ in range(how_many)]


def test_everything_arrives_and_the_source_is_as_it_was(source, target, file):
    furnish(source)
    source.home.channel.queue_declare("", exclusive=True)
    said = warrenctl(source, "backup", file)
    assert "messages: 10 " in said and "exclusive or not durable: 1" in said
    assert "messages: 10 " in warrenctl(target, "restore", file)

    def listed(vhost, path):
        items = vhost.api.get(f"{path}?disable_stats=true")
        return [item for item in items if (path, item.get("name")) != ("users", "guest")]

    for path in [*LISTS.split(), f"exchanges/{source}/typed/bindings/source"]:
        assert listed(target, path) == listed(source, path)
    assert target.describe("quorum")["warren_settings"] == source.describe("quorum")["warren_settings"]
    assert chunks(target, "parts-0", 3) == chunks(source, "parts-0", 3)
    target.connect("app", "former")
    expect_furnished(target)
    source.home.close()
    del source.home
    expect_furnished(source)


def test_a_backup_of_format_1_is_restored(start, stack):
    """Never make that file anew: add another for a new format."""
    node = start()
    shop = moved(Vhost([node], stack), node, "shop")
    warrenctl(shop, "restore", FORMAT_1)
    expect_furnished(shop)


def test_a_pipe_carries_the_largest_messages(source, target, tmp_path):
    bodies = [b"small", os.urandom(16 * MIB), b"last"]
    for kind in ("classic", "stream"):
        source.queue(kind, kind)
        source.home.publish(kind, bodies)
    words = command(source, "--formatter", "json", "backup", "-")
    with subprocess.Popen(words, env={}, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as backup:
        warrenctl(target, "restore", "-", "--spool-dir", tmp_path, stdin=backup.stdout)
        said = backup.stderr.read()
    assert json.loads(said[said.index(b"{") :])["messages"] == 6
    for kind, arguments in [("classic", {}), ("stream", {"x-stream-offset": "first"})]:
        received = target.home.consume(kind, 10, arguments=arguments).wait(3)
        assert [hash(message.body) for message in received] == [hash(body) for body in bodies]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["node0", "node1"]


def test_a_stream_begins_where_retention_had_left_it(source, target, file):
    source.queue("stream", max_length_bytes=1, stream_max_segment_size_bytes=1)
    source.home.publish("q", "abcd")
    carry(source, target, file)
    consumer = target.home.consume("q", 10, arguments={"x-stream-offset": "first"})
    consumer.expect("d")
    target.home.publish("q", "e")
    assert [message.headers["x-stream-offset"] for message in consumer.expect("de")] == [3, 4]


def test_what_retention_or_a_limit_on_topology_keeps_out_is_reported(source, start, file):
    source.queue("stream", stream_max_segment_size_bytes=1)
    source.home.publish("q", "abcd")
    target = moved(source, start())
    target.api.put(f"vhosts/{target}", {})
    target.api.put(f"vhost-limits/{target}/max-queues", {"value": 1})
    target.queue("stream", stream_max_segment_size_bytes=1, max_length_bytes=1)
    source.queue("classic", "second")
    source.home.publish("second", "a")
    said = carry(source, target, file, status=65)
    assert "has lost the messages before offset 3 to retention" in said
    assert f"{source.resource('second')} is refused: cannot declare" in said
    assert f"{source.resource('second')} lacks 1 of 1 messages" in said


def test_a_dead_letter_cannot_slip_into_a_queue_that_is_done(source, target, file, stack):
    source.graveyard("a-dead")
    source.queue("classic", "b-large")
    source.home.publish("b-large", [bytes(MIB)])
    source.queue("quorum", "c-source", dead_letter_exchange="a-dead")
    source.queue("classic", "d-deleted")
    source.home.publish("c-source", "xy")
    source.home.publish("d-deleted", "z")

    finish = paused_backup(source, stack)
    source.home.take("c-source").reject(requeue=False)
    eventually(lambda: source.describe("c-source")["messages"], 1)
    source.home.publish("a-dead", "n")
    source.home.channel.queue_delete("d-deleted")
    finish(file)

    warrenctl(target, "restore", file)
    target.home.expect("a-dead", "x")
    target.home.expect("c-source", "y")


def test_a_message_keeps_its_deadline(source, target, file, stack):
    source.graveyard()
    source.queue("classic", dead_letter_exchange="dead")
    consumer = source.home.consume("q")
    source.home.publish("q", "a", expiration="0")
    source.home.publish("q", "b", expiration="600000")
    consumer.expect("ab")
    assert "past their TTL, which their queues dead-letter or drop: 1" in carry(source, target, file)
    target.home.expect("dead", "a")
    assert target.home.expect("q", "b")[0].properties.expiration == "600000"


def test_what_does_not_fit_is_reported_and_comes_with_the_next_run(source, target, file, kind):
    source.queue(kind, max_length=3)
    consumer = source.home.consume("q", prefetch=2)
    source.home.publish("q", "abcde")
    consumer.expect("ab")
    assert "lacks 2 of 5 messages: it has reached its length limit" in carry(source, target, file, status=65)
    target.home.expect("q", "abc")
    assert "messages: 2 " in warrenctl(target, "restore", file)
    target.home.expect("q", "de")
    assert "and not again: 5" in warrenctl(target, "restore", file)
    target.home.expect("q", "")


def test_the_new_clusters_quota_holds_but_the_backups_own_keeps_nothing_out(source, target, file):
    source.queue("quorum")
    source.home.publish("q", [bytes(1000)] * 5)
    source.api.put(f"vhost-limits/{source}/max-stored-bytes", {"value": 1})
    target.api.put(f"vhosts/{target}", {})
    target.api.put(f"vhost-limits/{target}/max-stored-bytes", {"value": 1500})
    assert "lacks 3 of 5 messages: its vhost has reached max-stored-bytes" in carry(source, target, file, 65)
    target.api.delete(f"vhost-limits/{target}/max-stored-bytes")
    warrenctl(target, "restore", file)
    assert target.describe()["messages"] == 5
    assert target.api.get(f"vhost-limits/{target}")[0]["value"] == {"max-stored-bytes": 1}


def test_a_queue_that_is_not_empty_stops_a_restore_before_any_change(source, target, file):
    for queue in ("q", "other"):
        source.queue("classic", queue)
        source.home.publish(queue, "ab")
    target.api.put(f"vhosts/{target}", {})
    target.queue("stream")
    assert "is of another type; nothing was changed" in carry(source, target, file, status=65)
    target.home.channel.queue_delete("q")
    target.queue("quorum")
    target.home.publish("q", "z")
    assert f"{source.resource()} is not empty" in warrenctl(target, "restore", file, status=65)
    assert target.api.names("queues") == ["q"]
    assert "does not get the backup's messages: 2" in warrenctl(target, "restore", file, "--skip-non-empty")
    target.home.expect("q", "z")
    target.home.expect("other", "ab")


@pytest.mark.parametrize(
    ("settings", "status", "reason"),
    [
        ({"WARREN_DISK_ALARM_BYTES": str(1 << 60)}, 69, "a disk alarm blocks publishers"),
        ({"WARREN_MAX_MESSAGE_BYTES": "2000"}, 65, "needs WARREN_MAX_MESSAGE_BYTES of 3000"),
    ],
)
def test_a_cluster_that_cannot_take_the_messages_is_left_alone(source, start, file, settings, status, reason):
    source.queue("classic")
    source.home.publish("q", [bytes(3000)])
    warrenctl(source, "backup", file)
    target = moved(source, start(**settings))
    eventually(lambda: target.api.get("nodes")[0]["disk_free_alarm"], status == 69)
    assert reason in warrenctl(target, "restore", file, "--timeout", "0", status=status)
    assert target.api.names("vhosts") == ["/"]


def test_a_bad_file_changes_nothing(target, file):
    whole = FORMAT_1.read_bytes()
    for contents, reason in [
        (b"", "cut short"),
        (whole[:-1], "cut short"),
        (whole[:-30] + bytes([whole[-30] ^ 1]) + whole[-29:], "damaged"),
        (whole + b"\n", "damaged"),
        (whole[:8] + b"\2" + whole[9:], "format version 2"),
        (b'{"rabbit_version": "4.3.0"}', "not a Warren backup"),
    ]:
        file.write_bytes(contents)
        assert reason in warrenctl(target, "restore", file, status=65)
        assert reason in warrenctl(
            target, "restore", "-", "--spool-dir", file.parent, input=contents, status=65
        )
    assert "No such file" in warrenctl(target, "restore", file.with_name("missing"), status=66)
    assert (target.api.names("vhosts"), target.api.names("users")) == (["/"], ["guest"])


def test_the_file_is_private_and_never_half_there_or_replaced_by_accident(source, tmp_path, stack):
    directory = tmp_path / "backups"
    directory.mkdir()
    file = directory / "backup"
    warrenctl(source, "backup", file)
    first = file.read_bytes()
    assert file.stat().st_mode & 0o777 == 0o600
    assert "--force" in warrenctl(source, "backup", file, status=65)
    warrenctl(source, "backup", file, "--force", "-u", "guest", "--password", "wrong", status=77)
    warrenctl(source, "backup", directory, "--force", status=64)
    assert "cannot write" in warrenctl(source, "backup", directory / "missing" / "backup", status=74)

    node = int(source.api.get("nodes")[0]["os_pid"])
    os.kill(node, signal.SIGSTOP)
    with (
        ExitStack() as stopped,
        subprocess.Popen(command(source, "backup", file, "--force"), env={}) as backup,
    ):
        stopped.callback(os.kill, node, signal.SIGCONT)
        eventually(lambda: len(list(directory.iterdir())), 2)
        backup.terminate()
        assert backup.wait(PATIENCE_SECONDS) == 75
    assert (list(directory.iterdir()), file.read_bytes()) == ([file], first)
    warrenctl(source, "backup", file, "--force")
    assert file.read_bytes() != first


def test_the_restoring_user_keeps_its_login_and_others_are_replaced(source, target, file):
    source.api.put("users/boss", {"password": "their-password", "tags": ""})
    source.api.put("users/app", {"password": "their-password", "tags": "management"})
    for user in ("boss", "app"):
        target.api.put(f"users/{user}", {"password": "secret", "tags": "administrator"})
    said = warrenctl(source, "backup", file)
    said += warrenctl(target, "restore", file, "-u", "boss", "--password", "secret")
    assert "user 'boss' stays as it is: it is the user that restores" in said
    assert "their-password" not in said
    assert target.api.login("boss").get("users/app")["tags"] == ["management"]
    assert target.api.login("app", "their-password").status("GET", "whoami") == 200


def test_only_an_administrator_may_and_a_bad_body_is_refused(source, file):
    steps = ["backup/mark", "backup/page", "restore/check", "restore/definitions", "restore/messages"]
    for tags in ("", "management,policymaker,monitoring"):
        user = source.user(tags)
        login = ["-u", user, "--password", "secret"]
        warrenctl(source, "backup", file, *login, status=77)
        warrenctl(source, "restore", FORMAT_1, *login, status=77)
        assert source.api.login(user).status("GET", "warren/backup/definitions") == 401
        assert {source.api.login(user).status("POST", f"warren/{step}", b"\1") for step in steps} == {401}
    assert not file.exists()
    assert {source.api.status("POST", f"warren/{step}", b"\xdd\xff\xff\xff\xff") for step in steps} == {400}
