"""`warrenctl`, under its own name and under RabbitMQ's."""

import json
import os
import pty
import subprocess
import termios
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
from pika import spec

from harness.lone_node import lone_node
from harness.management import assert_has
from harness.vhost import EVERYTHING
from harness.waiting import eventually

pytestmark = pytest.mark.differs


@pytest.fixture
def run(api, tmp_path):
    def run(name, *arguments, code=0, given="", settings=None):
        program = tmp_path / name
        if not program.exists():
            program.symlink_to(Path(os.environ["WARREN_BIN"]).with_name("warrenctl").resolve())
        settings = {"WARREN_URL": f"http://{api.address}"} if settings is None else settings
        command = [program, *map(str, arguments)]
        result = subprocess.run(command, env=settings, input=given, capture_output=True, text=True)
        assert result.returncode == code, result.stderr
        return result.stderr if code else result.stdout

    return run


@pytest.fixture
def ctl(run):
    return lambda *arguments, **options: run("rabbitmqctl", *arguments, **options)


def test_a_user_is_made_changed_and_removed(vhost, api, ctl):
    user = vhost.user_name()
    ctl("add_user", user, given="secret\r\n")
    assert "already exists" in ctl("add_user", user, "other", code=65)
    ctl("set_user_tags", user, "management", "policymaker")
    assert f"{user}\t[management, policymaker]" in ctl("list_users", "user", "tags").splitlines()
    assert api.login(user).status("GET", "whoami") == 200
    ctl("change_password", user, "new")
    assert api.login(user, "new").get("whoami")["tags"] == ["management", "policymaker"]

    ctl("set_permissions", "-p", vhost, user, "^a", "", ".*")
    assert ctl("list_user_permissions", user) == f"vhost\tconfigure\twrite\tread\n{vhost}\t^a\t\t.*\n"
    ctl("set_topic_permissions", "-p", vhost, user, "amq.topic", "^w", "^r")
    assert ctl("-s", "list_topic_permissions", "-p", vhost) == f"{user}\tamq.topic\t^w\t^r\n"
    for _ in range(2):
        ctl("clear_topic_permissions", "-p", vhost, user)
        ctl("clear_permissions", "-p", vhost, user)
    assert ctl("-s", "list_user_permissions", user) == ctl("-s", "list_user_topic_permissions", user) == ""
    ctl("clear_password", user)
    assert api.get(f"users/{user}")["password_hash"] == ""
    assert ctl("-q", "delete_user", user) == ""
    assert f"no user '{user}'" in ctl("set_permissions", user, "", "", "", code=66)
    assert "empty" in ctl("add_user", user, code=64)


def test_a_vhost_keeps_what_a_command_does_not_name(vhost, api, ctl):
    ctl("update_vhost_metadata", vhost, "--default-queue-type", "quorum", "--tags", "a,b")
    ctl("add_vhost", vhost, "--description", "d")
    assert_has(
        api.get(f"vhosts/{vhost}"), {"default_queue_type": "quorum", "tags": ["a", "b"], "description": "d"}
    )
    ctl("set_vhost_limits", "-p", vhost, '{"max-queues": 1}')
    ctl("set_vhost_limits", "-p", vhost, '{"max-connections": 2}')
    assert ctl("-s", "list_vhost_limits", "-p", vhost, "limits") == '{"max-connections":2}\n'
    ctl("clear_vhost_limits", "-p", vhost)
    assert api.get(f"vhost-limits/{vhost}") == []
    ctl("delete_vhost", vhost)
    assert vhost.name not in ctl("list_vhosts")


def test_policies_are_set_explained_and_cleared(vhost, run, ctl):
    vhost.queue("quorum", dead_letter_exchange="none")
    ctl(
        "set_policy",
        "-p",
        vhost,
        "--apply-to",
        "quorum_queues",
        "--priority",
        "-1",
        "p",
        "^q",
        '{"max-length":9}',
    )
    ctl("set_operator_policy", "-p", vhost, "cap", "^q", '{"message-ttl":8}')
    assert (
        ctl("-s", "list_policies", "-p", vhost) == f'{vhost}\tp\t^q\tquorum_queues\t{{"max-length":9}}\t-1\n'
    )
    rows = [line.split() for line in run("warrenctl", "explain", "-p", vhost, "q").splitlines()]
    assert ["max-length", "9", "policy", "p"] in rows
    assert ["message-ttl", "8", "operator_policy", "cap"] in rows
    assert rows[-1][0] == "warning:"
    ctl("clear_policy", "-p", vhost, "p")
    ctl("clear_operator_policy", "-p", vhost, "cap")
    assert ctl("-s", "list_policies", "-p", vhost) == ctl("-s", "list_operator_policies", "-p", vhost) == ""
    assert "not JSON" in ctl("set_policy", "p", "", "{", code=64)


def test_queues_are_listed_browsed_purged_and_deleted(vhost, client, run, ctl):
    vhost.queue("quorum")
    client.publish("q", ["a\x1b[2J", "bb", "c"])
    columns = ["name", "type", "durable", "policy", "messages_ready", "message_bytes", "consumers"]
    assert ctl("list_queues", "-p", vhost, *columns) == "\t".join(columns) + "\nq\tquorum\ttrue\t\t3\t8\t0\n"
    assert json.loads(ctl("list_queues", "-p", vhost, "--formatter", "json")) == [
        {"name": "q", "messages": 3}
    ]
    assert "messages_ready" in ctl("list_queues", "mesages", code=64)
    shown = run("warrenctl", "browse", "-p", vhost, "q", "--count", 2)
    assert "a\\u{1b}[2J" in shown
    following = run("warrenctl", "browse", "-p", vhost, "q", *shown.split()[-2:], "--formatter=json")
    assert [it["payload"] for it in json.loads(following)["messages"]] == ["c"]
    assert "not empty" in ctl("delete_queue", "-p", vhost, "q", "--if-empty", code=65)
    ctl("purge_queue", "-p", vhost, "q")
    ctl("delete_queue", "-p", vhost, "q", "--if-empty")
    assert "no queue 'q'" in ctl("purge_queue", "-p", vhost, "q", code=66)


def test_routes_and_clients_are_listed(vhost, client, run, ctl):
    vhost.queue("classic")
    client.channel.queue_bind("q", "amq.topic", "a.*")
    client.consume("q", prefetch=7)
    assert "amq.topic\texchange\tq\tqueue\ta.*\t{}" in ctl("list_bindings", "-p", vhost).splitlines()
    assert "amq.topic\ttopic" in ctl("list_exchanges", "-p", vhost).splitlines()
    assert ctl("-s", "list_consumers", "-p", vhost, "queue_name,prefetch_count") == "q\t7\n"
    assert f"{vhost}\t1" in ctl("list_channels", "vhost", "consumer_count").splitlines()
    assert run("warrenctl", "trace", "-p", vhost, "amq.topic", "a.b").endswith("reaches: q\n")
    assert run("warrenctl", "trace", "-p", vhost, "amq.topic", "b").endswith("pattern\nreaches no queue\n")


def test_a_closed_connection_hears_why(vhost, ctl):
    user = vhost.user()
    wires = [vhost.wire().open(vhost.name, user=user) for _ in range(2)]
    rows = [line.split("\t") for line in ctl("list_connections", "peer_port", "name").splitlines()]
    ctl("close_connection", dict(rows)[str(wires[0].socket.getsockname()[1])], "an upgrade")
    ctl("close_all_user_connections", user, "a leak")
    texts = [wire.expect(spec.Connection.Close).reply_text for wire in wires]
    assert texts == ["CONNECTION_FORCED - an upgrade", "CONNECTION_FORCED - a leak"]


def test_definitions_go_through_a_private_file_or_a_pipe(vhost, api, ctl, tmp_path):
    vhost.queue("quorum")
    file, first, second = tmp_path / "definitions.json", vhost.sibling(), vhost.sibling()
    ctl("export_definitions", file, "-p", vhost)
    assert file.stat().st_mode & 0o777 == 0o600
    ctl("import_definitions", file, "-p", first)
    ctl("import_definitions", "-p", second, given=ctl("export_definitions", "-", "-p", first))
    assert api.names(f"queues/{second}") == ["q"]
    assert "not_json" in ctl("import_definitions", given="{", code=65)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_is_imported_as_a_node_would_load_it(vhost, api, ctl, tmp_path, encoding):
    file = tmp_path / "definitions.json"
    file.write_text('// by hand\n{"queues": [{"name": "é"}]}', encoding)
    ctl("import_definitions", file, "-p", vhost)
    assert api.names(f"queues/{vhost}") == ["é"]
    file.write_bytes(b"\xe9")
    assert "neither UTF-8" in ctl("import_definitions", file, code=65)


@pytest.mark.parametrize("words", ["add_member q n", "delete_member q n", "grow n all", "shrink n"])
def test_a_move_of_replicas_is_awaited_past_the_brokers_patience(ctl, words):
    reasons = ["no majority", *["replicas are still moving: repeat the request to go on waiting"] * 2]

    class Broker(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            status, body = (503, {"reason": reasons.pop(0)}) if reasons else (200, {})
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_DELETE(self):
            self.do_POST()

    with HTTPServer(("127.0.0.1", 0), Broker) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        settings = {"WARREN_URL": f"http://127.0.0.1:{server.server_port}"}
        assert "no majority" in ctl(*words.split(), settings=settings, code=69)
        ctl(*words.split(), settings=settings)
        server.shutdown()
    assert reasons == []


def test_a_piped_backup_waits_on_the_containers_volume(api, ctl, tmp_path):
    (tmp_path / "warren").mkdir()
    settings = {"WARREN_URL": f"http://{api.address}", "TMPDIR": str(tmp_path / "none")}
    assert "cannot copy" in ctl("restore", "-", "-t", 5, given="nonsense", settings=settings, code=74)
    settings["WARREN_VOLUME_ROOT"] = str(tmp_path)
    assert "not a Warren backup" in ctl("restore", "-", given="nonsense", settings=settings, code=65)


def test_diagnostics_tell_by_their_exit_code(api, run):
    def diagnose(*arguments, **options):
        return run("rabbitmq-diagnostics", *arguments, **options)

    port = api.address.rsplit(":", 1)[1]
    for check in ("ping", "await_startup", "check_alarms", "check_local_alarms", "check_virtual_hosts"):
        assert diagnose("-q", check) == ""
    diagnose("check_port_listener", port, "-n", "rabbit@localhost")
    assert "No active listener" in diagnose("check_protocol_listener", "mqtt", code=69)
    assert "--url" in diagnose("ping", "-n", "rabbit@elsewhere", code=64)
    assert diagnose("alarms") == "node\tresource\n"
    assert f"\thttp\t127.0.0.1\t{port}\n" in diagnose("listeners")
    assert diagnose("-s", "disk_space").count("\tfalse\n") == len(api.names("nodes"))
    diagnose("await_startup", "--timeout", 1, code=75, settings={"WARREN_URL": "http://127.0.0.1:1"})


def test_only_what_is_built_in_can_be_enabled(run, ctl):
    run("rabbitmq-plugins", "enable", "rabbitmq_management", "rabbitmq_prometheus", settings={})
    assert "rabbitmq_mqtt" in run("rabbitmq-plugins", "enable", "rabbitmq_mqtt", code=65)
    for flag, code in [("all", 0), ("quorum_queue", 0), ("none", 65)]:
        ctl("enable_feature_flag", flag, code=code)
    assert "set_policy" in run("warrenctl", "completions", "bash")


def test_a_lone_container_needs_no_credentials(ctl, tmp_path):
    login = {"RABBITMQ_DEFAULT_USER": "admin", "RABBITMQ_DEFAULT_PASS": "secret"}
    with lone_node(tmp_path / "data", **login) as node:
        listed = ctl("-s", "list_users", settings=login | {"WARREN_HTTP_LISTEN": node.http})
        assert listed == "admin\t[administrator]\n"


def test_the_columns_that_runbooks_name_exist(vhost, client, ctl):
    vhost.queue("quorum")
    client.consume("q")
    columns = "name type durable policy messages_ready messages_unacknowledged message_bytes consumers"
    columns += " consumer_capacity"
    assert ctl("-s", "list_queues", "-p", vhost, *columns.split()) == "q\tquorum\ttrue\t\t0\t0\t0\t1\t1.0\n"
    rows = json.loads(ctl("memory_breakdown", "--unit", "bytes", "--formatter", "json"))
    assert sum(row["bytes"] for row in rows[:-1]) == rows[-1]["bytes"] > 0


def test_parameters_limits_and_protection_are_set_and_cleared(vhost, ctl):
    ctl("set_parameter", "-p", vhost, "vhost-limits", "limits", '{"max-queues": 3}')
    assert ctl("-s", "list_parameters", "-p", vhost) == 'vhost-limits\tlimits\t{"max-queues":3}\n'
    ctl("clear_parameter", "-p", vhost, "vhost-limits", "limits")
    assert "no parameter" in ctl("clear_parameter", "-p", vhost, "vhost-limits", "limits", code=66)
    ctl("set_global_parameter", vhost, '{"a": 1}')
    assert f'{vhost}\t{{"a":1}}' in ctl("list_global_parameters").splitlines()
    ctl("clear_global_parameter", vhost)

    user = vhost.user()
    ctl("set_user_limits", user, '{"max-connections": 1, "max-channels": 2}')
    ctl("clear_user_limits", user, "max-channels")
    assert ctl("-s", "list_user_limits", "--user", user) == f'{user}\t{{"max-connections":1}}\n'
    ctl("clear_user_limits", user, "all")
    assert user not in ctl("list_user_limits", "--global")

    ctl("enable_vhost_protection_from_deletion", vhost)
    assert "protected" in ctl("delete_vhost", vhost, code=65)
    ctl("disable_vhost_protection_from_deletion", vhost)
    ctl("delete_vhost", vhost)


def test_a_replay_stops_at_its_limit_and_tells_what_stays(vhost, api, client, ctl):
    vhost.graveyard()
    vhost.queue("classic", dead_letter_exchange="dead")
    client.publish("q", "abc", expiration="0")
    client.expect_ready("dead", 3)
    replay = ["replay", "-p", vhost, "dead", "--batch", "b"]
    assert ctl(*replay, "--limit", 2, "--rate", 1) == "batch b: replayed 2, skipped 0, failed 0\n"
    client.expect("q", "ab")
    api.delete(f"queues/{vhost}/q")
    assert f"1 stay where they are: {vhost.resource()} does not exist" in ctl(*replay, code=65)


def test_a_password_is_asked_for_on_a_terminal_and_not_shown(vhost, api):
    user, program = vhost.user_name(), str(Path(os.environ["WARREN_BIN"]).with_name("warrenctl"))
    child, terminal = pty.fork()
    if child == 0:
        os.execve(program, [program, "add_user", user], {"WARREN_URL": f"http://{api.address}"})
    with open(terminal, "r+b", buffering=0) as screen:
        assert screen.read(100) == b"Password: "
        eventually(lambda: termios.tcgetattr(terminal)[3] & termios.ECHO, 0)
        screen.write(b"secret\n")
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
        assert b"secret" not in screen.read(1000)
    api.put(f"permissions/{vhost}/{user}", EVERYTHING)
    assert vhost.connect(user).channel.is_open
