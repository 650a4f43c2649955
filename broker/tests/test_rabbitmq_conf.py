"""`rabbitmq.conf`, and definitions that are loaded at the start. Each test starts nodes of WARREN_BIN."""

import json
import os
import subprocess
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pika
import pytest

from harness.cluster import await_cluster, member_settings
from harness.management import Management, assert_has
from harness.process import ANY_PORTS, Process
from harness.tls import Certificates
from harness.wire import Wire

pytestmark = pytest.mark.differs
EXPORT = Path(__file__).with_name("data") / "export-http.json"
SHOP = "Shop%2FEU"


@pytest.fixture
def settings(tmp_path):
    def settings(text, **more):
        (tmp_path / "rabbitmq.conf").write_text(text)
        own = {"WARREN_DATA_DIR": str(tmp_path / "data"), "RABBITMQ_CONFIG_FILE": str(tmp_path / "rabbitmq")}
        return own | more

    return settings


@pytest.fixture
def start(settings, tmp_path):
    @contextmanager
    def start(text, **more):
        with Process(os.environ["WARREN_BIN"], settings(text, **more), tmp_path / "log") as process:
            process.await_ready()
            yield process

    return start


def serve(settings, *flags):
    command = [os.environ["WARREN_BIN"], "serve", *map(str, flags)]
    return subprocess.run(command, env=settings, capture_output=True, text=True, timeout=30)


def test_keys_take_effect(start):
    text = """
        default_user = ops
        default_pass = $(SECRET)
        default_vhost = shop
        default_user_tags.monitoring = true
        default_permissions.configure = ^mine
        heartbeat = 7
        channel_max = 9
        frame_max = 16KB
        consumer_timeout = 5000
        default_queue_type = quorum
        vm_memory_high_watermark.absolute = 2GB
        disk_free_limit.absolute = 1MiB
        log.console.formatter = json
        hipe_compile = true
    """
    with start(text, SECRET="hunter2") as process, closing(Wire(process.node.amqp)) as wire:
        tune = wire.log_in(response=b"\0ops\0hunter2")
        assert (tune.heartbeat, tune.channel_max, tune.frame_max) == (7, 9, 16384)
        api = Management(process.node.http, "ops", "hunter2")
        assert api.get("whoami")["tags"] == ["monitoring"]
        assert_has(api.get("nodes")[0], {"mem_limit": 2 * 10**9, "disk_free_limit": 1 << 20})
        assert api.status("PUT", "queues/shop/theirs", {"durable": True}) == 401
        api.put("queues/shop/mine", {"durable": True})
        assert '"consumer-timeout": {"source": "default", "value": 5000}' in json.dumps(
            api.get("queues/shop/mine")
        )
        messages = [json.loads(line)["message"] for line in process.logged().splitlines()]
        (warning,) = [message for message in messages if message.startswith("has no effect")]
        assert "hipe_compile" in warning and "line 15" in warning and "Erlang" in warning
        assert "hunter2" not in process.logged()


def test_flags_and_variables_win(settings):
    text = """
        heartbeat = 1
        channel_max = 2
        default_vhost = a
        disk_free_limit.absolute = 5
        management.tcp.port = 80
    """
    variables = {"WARREN_CHANNEL_MAX": "5", "RABBITMQ_DEFAULT_VHOST": "b", "WARREN_DISK_ALARM_RATIO": "1"}
    lines = serve(settings(text, **variables), "--check-config", "--heartbeat-seconds=3").stdout.splitlines()
    assert lines[0] == "WARREN_HTTP_LISTEN=127.0.0.1:80"
    assert [line.endswith("a flag or a variable overrules it") for line in lines[1:]] == [True] * 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    file = tmp_path / "odd.conf"
    file.write_text("# größe\r\n\r\n\tdefault_vhost=größe  # note\r\nheartbeat  =  5", encoding, newline="")
    checked = serve({}, "--check-config", "--config-file", file)
    assert checked.stdout == "WARREN_DEFAULT_VHOST=größe\nWARREN_HEARTBEAT_SECONDS=5\n"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("auth_backends.1 = hunter2", "auth_backends.1"),
        ("heartbeat = hunter2", "heartbeat"),
        ("default_pass hunter2", "line 1"),
        ("default_pass = $(hunter2)", "variable that is not set"),
        ("cluster_formation.peer_discovery_backend = k8s", "WARREN_PEERS"),
        ("cluster_formation.classic_config.nodes.1 = rabbit@localhost", "WARREN_CLUSTER_SECRET"),
        ("load_definitions = /nowhere.json", "/nowhere.json"),
    ],
)
def test_the_node_does_not_start(settings, tmp_path, text, named):
    done = serve(ANY_PORTS | settings(text))
    assert done.returncode == 1 and named in done.stderr and "hunter2" not in done.stderr
    assert not (tmp_path / "data").exists()


def test_tls_keys_close_the_plain_port_and_log_in_by_certificate(start, tmp_path):
    files = Certificates(tmp_path)
    text = f"""
        listeners.tcp = none
        listeners.ssl.default = 127.0.0.1:0
        ssl_options.certfile = {files.chain}
        ssl_options.keyfile = {files.key}
        ssl_options.cacertfile = {files.ca_file}
        ssl_options.verify = verify_peer
        auth_mechanisms.1 = EXTERNAL
        auth_mechanisms.2 = PLAIN
        ssl_cert_login_from = common_name
    """
    with start(text) as process:
        assert "amqp" not in process.listeners
        tls = pika.SSLOptions(files.client("guest"), "127.0.0.1")
        port, login = int(process.listeners["amqp-tls"].split(":")[1]), pika.credentials.ExternalCredentials()
        parameters = pika.ConnectionParameters("127.0.0.1", port, credentials=login, ssl_options=tls)
        with pika.BlockingConnection(parameters) as connection:
            assert connection.is_open


def test_every_founder_loads_a_real_export_and_no_default_user_is_made(settings, tmp_path):
    own = settings(f"load_definitions = {EXPORT}", RABBITMQ_DEFAULT_USER="unused")
    with ExitStack() as stack:
        members = stack.enter_context(member_settings(tmp_path, 3))
        processes = [
            stack.enter_context(Process(os.environ["WARREN_BIN"], own | member, tmp_path / f"{index}.log"))
            for index, member in enumerate(members)
        ]
        await_cluster(processes)
        for process in processes:
            api = Management(process.node.http, "admin", "admin-secret")
            assert api.names("users") == ["App_1", "admin", "guest"]
            assert api.names(f"queues/{SHOP}") == ["Orders.New", "orders.new"]
            assert "they are not made when definitions are loaded" in process.logged()


@pytest.mark.parametrize(("skip", "returns"), [("false", True), ("true", False)])
def test_a_directory_is_loaded_in_order_at_every_start(start, tmp_path, skip, returns):
    (directory := tmp_path / "definitions").mkdir()
    admin = {"name": "admin", "password": "secret", "tags": "administrator"}
    first = {"users": [admin], "vhosts": [{"name": "a", "limits": [["max-queues", 5]]}, {"name": "b"}]}
    (directory / "1.json").write_text(f"// first\r\n{json.dumps(first)}", "utf-16")
    (directory / "2.json").write_text(json.dumps({"queues": [{"vhost": "a", "name": "q"}]}), "utf-8-sig")
    text = f"definitions.local.path = {directory}\ndefinitions.skip_if_unchanged = {skip}"
    with start(text) as process:
        api = Management(process.node.http).login("admin")
        assert (api.names("users"), api.names("vhosts"), api.names("queues")) == (
            ["admin"],
            ["a", "b"],
            ["q"],
        )
        assert api.get("vhost-limits/a")[0]["value"] == {"max-queues": 5}
        api.delete("vhosts/b")
    with start(text) as process:
        assert ("b" in Management(process.node.http).login("admin").names("vhosts")) == returns


def test_bad_definitions_stop_the_node_and_lock_nobody_out(settings, start, tmp_path):
    (file := tmp_path / "bad.json").write_text('{"queues": [{"vhost": "missing", "name": "q"}]}')
    done = serve(ANY_PORTS | settings(f"management.load_definitions = {file}"))
    assert done.returncode == 1 and "bad.json: nothing was imported: queues[0]" in done.stderr
    with start("") as process:
        assert Management(process.node.http).names("vhosts") == ["/"]


def test_loopback_users_follow_the_file_at_each_start(settings, tmp_path):
    """In a network namespace of its own, where the node has an address that is not loopback."""
    set_up = 'ip link set lo up && ip address add 192.0.2.1/32 dev lo && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--net", "sh", "-c", set_up, "sh"]
    program = Path(os.environ["WARREN_BIN"]).with_name("warrenctl")
    for text, code in [("", 77), ("loopback_users.guest = false", 0), ("loopback_users.guest = true", 77)]:
        own = settings(text, WARREN_HTTP_LISTEN="192.0.2.1:0", PATH=os.environ["PATH"])
        with Process(os.environ["WARREN_BIN"], own, tmp_path / "log", launcher) as process:
            enter = ["nsenter", f"--target={process.child.pid}", "--user", "--net", "--preserve-credentials"]
            subprocess.run([*enter, program, "--timeout=20", "await_startup"], env=own, check=True)
            as_guest = [*enter, program, "--username=guest", "--password=guest", "list_users"]
            assert subprocess.run(as_guest, env=own).returncode == code, text
