"""Every HTTP route against every tag, with and without permissions in the vhost, and against nobody."""

import json
import os
from contextlib import ExitStack
from dataclasses import dataclass, field

import pytest
from pika import spec

from harness.amqp10_wire import Amqp10Wire, composite
from harness.cluster import warren_nodes
from harness.estate import Estate, all_but, for_super_stream, only
from harness.links import await_links, set_shovel, set_upstream
from harness.management import Management, escape
from harness.sources import http_routes, route_of
from harness.vhost import EVERYTHING
from harness.waiting import eventually

# From the least to the most that each allows.
TAGS = ["impersonator", "management", "policymaker", "monitoring", "administrator"]


def inside(*tags):
    """The callers with these tags who have every permission in the vhost."""
    return {(tag, "inside") for tag in tags}


def anywhere(*tags):
    """Also those who have them only in another vhost."""
    return inside(*tags) | {(tag, "outside") for tag in tags}


NOBODY = frozenset()
ADMINISTRATORS = anywhere("administrator")
MONITORS = anywhere("monitoring", "administrator")
MANAGERS = anywhere(*TAGS[1:])
POLICYMAKERS = inside("policymaker") | ADMINISTRATORS
PERMITTED = inside(*TAGS[1:])
MEMBERS = PERMITTED | ADMINISTRATORS
ONLOOKERS = PERMITTED | MONITORS
LINK_WATCHERS = POLICYMAKERS | MONITORS

LINK_COMPONENTS = ["shovel", "federation-upstream"]
DIFFERS = (pytest.mark.differs,)


@dataclass(frozen=True)
class Row:
    method: str
    path: str
    admitted: set
    """Everyone else gets 401."""
    shown: set | None = None
    """Those to whom the answer tells of the vhost or of its resident. By default, all who are admitted."""
    body: object = None
    needs: list[str] = field(default_factory=list)
    changes: bool = True
    marks: tuple = ()

    def param(self):
        is_warrens = self.path.startswith("warren/")
        return pytest.param(
            self, id=f"{self.method} {self.path}", marks=DIFFERS if is_warrens else self.marks
        )


def get(path, admitted, shown=None, **more):
    return Row("GET", path, admitted, shown, **more)


def put(path, admitted, body, *needs, **more):
    return Row("PUT", path, admitted, None, body, list(needs), **more)


def post(path, admitted, body, *needs, **more):
    return Row("POST", path, admitted, None, body, list(needs), **more)


def delete(path, admitted, *needs, **more):
    return Row("DELETE", path, admitted, None, None, list(needs), **more)


POLICY = {"pattern": "^none$", "definition": {"max-length": 1}}
TOPICS = {"exchange": "amq.topic", "write": "a", "read": "a"}
BINDS_QUEUE = ["write queue q", "read exchange e"]
BINDS_EXCHANGE = ["write exchange e", "read exchange amq.direct"]
DEAD_LETTERS = {"durable": True, "arguments": {"x-dead-letter-exchange": "e"}}
DECLARES_QUEUE = ["configure queue new", "read queue new", "write exchange e"]

PUBLIC = ["warren/health/live", "warren/health/ready"]

LEADERLESS = "health/checks/quorum-queues-without-elected-leaders"
HEALTH_CHECKS = [
    *["alarms", "local-alarms", "is-in-service", "virtual-hosts", "node-is-quorum-critical"],
    *["metadata-store/initialized", "metadata-store/initialized/with-data", "reached-target-cluster-size"],
    *["ready-to-serve-clients", "below-node-connection-limit", "certificate-expiration/1/days"],
    *["port-listener/{port}", "protocol-listener/amqp"],
    *(f"quorum-queues-without-elected-leaders/all-vhosts{rest}" for rest in ("", "/pattern/q")),
]
MESSAGE = {"routing_key": "bound", "properties": {}, "payload": "a", "payload_encoding": "string"}
TAKING = {"ackmode": "ack_requeue_false", "count": 1, "encoding": "auto"}

READS = [
    get("overview", MANAGERS, NOBODY),
    get("cluster-name", MANAGERS, NOBODY),
    get("feature-flags", MANAGERS, NOBODY),
    get("deprecated-features", MONITORS, NOBODY, marks=DIFFERS),
    get("deprecated-features/used", MONITORS, NOBODY, marks=DIFFERS),
    *(get(f"health/checks/{check}", MANAGERS, NOBODY, marks=DIFFERS) for check in HEALTH_CHECKS),
    get(f"{LEADERLESS}/vhost/{{vhost}}", ONLOOKERS, NOBODY, marks=DIFFERS),
    get(f"{LEADERLESS}/vhost/{{vhost}}/pattern/q", ONLOOKERS, NOBODY, marks=DIFFERS),
    get("definitions", ADMINISTRATORS),
    get("definitions/{vhost}", ADMINISTRATORS),
    get("all-configuration", ADMINISTRATORS),
    get("version", MANAGERS, NOBODY, marks=DIFFERS),
    get("extensions", MANAGERS, NOBODY),
    get("healthchecks/node", MANAGERS, NOBODY, marks=DIFFERS),
    get("nodes/{node}/memory", MONITORS, NOBODY),
    get("nodes/{node}/memory/relative", MONITORS, NOBODY),
    get("auth/attempts/{node}", MONITORS, NOBODY),
    get("auth/hash_password/secret", ADMINISTRATORS, NOBODY),
    get("global-parameters", anywhere("policymaker", "administrator"), NOBODY),
    get("global-parameters/{spare}", anywhere("policymaker", "administrator"), NOBODY),
    get("parameters", anywhere("policymaker", "administrator"), POLICYMAKERS),
    get("parameters/vhost-limits", anywhere("policymaker", "administrator"), POLICYMAKERS),
    get("parameters/vhost-limits/{vhost}", POLICYMAKERS),
    get("parameters/vhost-limits/{vhost}/limits", POLICYMAKERS),
    get("queues/quorum/{vhost}/busy/status", MEMBERS, NOBODY, marks=DIFFERS),
    get("stream/{vhost}/busy/tracking", MEMBERS, NOBODY, marks=DIFFERS),
    *(
        get(path, anywhere(*TAGS[2:]), LINK_WATCHERS, marks=DIFFERS)
        for path in ("shovels", "federation-links")
    ),
    get("shovels/{vhost}", LINK_WATCHERS, marks=DIFFERS),
    get("shovels/vhost/{vhost}/s", LINK_WATCHERS, marks=DIFFERS),
    get("federation-links/{vhost}", LINK_WATCHERS, marks=DIFFERS),
    get("federation-links/state/down", anywhere(*TAGS[2:]), LINK_WATCHERS, marks=DIFFERS),
    get("federation-links/{vhost}/state/down", LINK_WATCHERS, marks=DIFFERS),
    get("parameters/shovel/{vhost}/s", POLICYMAKERS, marks=DIFFERS),
    get("warren/audit", ADMINISTRATORS),
    get("whoami", MANAGERS, NOBODY),
    get("nodes", MONITORS, NOBODY),
    get("nodes/{node}", MONITORS, NOBODY),
    get("aliveness-test/{vhost}", MEMBERS, NOBODY, marks=DIFFERS),
    get("vhosts", MANAGERS, ONLOOKERS),
    get("vhosts/{vhost}", ADMINISTRATORS),
    get("vhost-limits", MANAGERS, ONLOOKERS),
    get("vhost-limits/{vhost}", ONLOOKERS),
    get("users", ADMINISTRATORS),
    get("users/without-permissions", ADMINISTRATORS, NOBODY),
    get("users/{resident}", ADMINISTRATORS),
    get("user-limits", MANAGERS, ADMINISTRATORS, marks=DIFFERS),
    get("user-limits/{resident}", ADMINISTRATORS, marks=DIFFERS),
    *(
        get(path.replace("KIND", kind), ADMINISTRATORS)
        for kind in ("permissions", "topic-permissions")
        for path in ("KIND", "vhosts/{vhost}/KIND", "users/{resident}/KIND", "KIND/{vhost}/{resident}")
    ),
    get("topic-permissions/{vhost}/{resident}/amq.topic", ADMINISTRATORS),
    *(
        row
        for kind in ("exchanges", "queues", "bindings", "policies", "operator-policies")
        for row in (get(kind, MANAGERS, MEMBERS), get(kind + "/{vhost}", MEMBERS))
    ),
    get("exchanges/{vhost}/e", MEMBERS),
    get("exchanges/{vhost}/e/bindings/source", MEMBERS),
    get("exchanges/{vhost}/e/bindings/destination", MEMBERS),
    get("queues/detailed", MANAGERS, MEMBERS),
    get("queues/{vhost}/q", MEMBERS),
    get("queues/{vhost}/q/bindings", MEMBERS),
    get("bindings/{vhost}/e/e/q/q", MEMBERS),
    get("bindings/{vhost}/e/e/q/q/bound", MEMBERS),
    get("policies/{vhost}/p", POLICYMAKERS),
    get("operator-policies/{vhost}/p", ADMINISTRATORS),
    get("connections", MANAGERS, MONITORS),
    get("vhosts/{vhost}/connections", ONLOOKERS, MONITORS, marks=DIFFERS),
    get("connections/{connection}", MONITORS),
    get("connections/username/{resident}", MONITORS, marks=DIFFERS),
    get("connections/{connection}/channels", MONITORS),
    get("connections/{amqp10_connection}/sessions", MONITORS),
    get("channels", MANAGERS, MONITORS),
    get("vhosts/{vhost}/channels", ONLOOKERS, MONITORS, marks=DIFFERS),
    get("channels/{connection}%20(1)", MONITORS),
    get("stream/connections", MANAGERS, MONITORS),
    get("stream/connections/{vhost}", ONLOOKERS, MONITORS),
    # For another's vhost, RabbitMQ answers these with an empty list.
    *(
        row
        for kind in ("consumers", "stream/publishers", "stream/consumers")
        for row in (get(kind, MANAGERS, MONITORS), get(kind + "/{vhost}", ONLOOKERS, MONITORS, marks=DIFFERS))
    ),
    get("stream/publishers/{vhost}/busy", ONLOOKERS, MONITORS, marks=DIFFERS),
    get("stream/connections/{vhost}/{stream_connection}", MONITORS),
    get("stream/connections/{vhost}/{stream_connection}/publishers", MONITORS),
    get("stream/connections/{vhost}/{stream_connection}/consumers", MONITORS),
    get("warren/super-streams/{vhost}/super", MEMBERS),
    get("warren/changes", ADMINISTRATORS, NOBODY),
    get("warren/changes/{cursor}", ADMINISTRATORS),
    get("warren/queue-states", ADMINISTRATORS),
    get("warren/queue-states/0", ADMINISTRATORS),
    get("warren/backup/definitions", ADMINISTRATORS),
    get("warren/node", MONITORS, NOBODY),
    get("warren/cluster", MONITORS, NOBODY),
    get("warren/recovery", MONITORS, NOBODY),
]

WRITES = [
    put("vhosts/{vhost}", ADMINISTRATORS, {"description": "new"}),
    delete("vhosts/{spare}", ADMINISTRATORS),
    put("vhost-limits/{vhost}/max-queues", ADMINISTRATORS, {"value": 999}),
    delete("vhost-limits/{vhost}/max-queues", ADMINISTRATORS),
    put("users/{spare}", ADMINISTRATORS, {"password": "new", "tags": "administrator"}),
    delete("users/{spare}", ADMINISTRATORS),
    put("user-limits/{resident}/max-channels", ADMINISTRATORS, {"value": 999}),
    delete("user-limits/{resident}/max-channels", ADMINISTRATORS),
    put("permissions/{vhost}/{spare}", ADMINISTRATORS, EVERYTHING | {"read": "new"}),
    delete("permissions/{vhost}/{spare}", ADMINISTRATORS),
    put("topic-permissions/{vhost}/{resident}", ADMINISTRATORS, TOPICS | {"read": "new"}),
    delete("topic-permissions/{vhost}/{resident}", ADMINISTRATORS),
    delete("topic-permissions/{vhost}/{resident}/amq.topic", ADMINISTRATORS),
    put("policies/{vhost}/p", POLICYMAKERS, POLICY | {"priority": 1}),
    delete("policies/{vhost}/p", POLICYMAKERS),
    put("operator-policies/{vhost}/p", ADMINISTRATORS, POLICY | {"priority": 1}),
    delete("operator-policies/{vhost}/p", ADMINISTRATORS),
    put(
        "exchanges/{vhost}/new",
        PERMITTED,
        {"type": "direct", "arguments": {"alternate-exchange": "e"}},
        *["configure exchange new", "read exchange new", "write exchange e"],
    ),
    delete("exchanges/{vhost}/e", PERMITTED, "configure exchange e"),
    put("queues/{vhost}/new", PERMITTED, DEAD_LETTERS, *DECLARES_QUEUE),
    delete("queues/{vhost}/q", PERMITTED, "configure queue q"),
    delete("queues/{vhost}/q/contents", PERMITTED, "read queue q"),
    post("bindings/{vhost}/e/e/q/q", PERMITTED, {"routing_key": "new"}, *BINDS_QUEUE),
    delete("bindings/{vhost}/e/e/q/q/bound", PERMITTED, *BINDS_QUEUE),
    post("bindings/{vhost}/e/amq.direct/e/e", PERMITTED, {"routing_key": "new"}, *BINDS_EXCHANGE),
    delete("bindings/{vhost}/e/amq.direct/e/e/bound", PERMITTED, *BINDS_EXCHANGE),
    put(
        "stream/super-streams/{vhost}/new",
        PERMITTED,
        {"partitions": 1},
        *for_super_stream("new"),
        marks=DIFFERS,
    ),
    delete("stream/super-streams/{vhost}/super", PERMITTED, *for_super_stream("super"), marks=DIFFERS),
    post("exchanges/{vhost}/e/publish", PERMITTED, MESSAGE, "write exchange e", marks=DIFFERS),
    post("queues/{vhost}/q/get", PERMITTED, TAKING, "read queue q", marks=DIFFERS),
    post("warren/queues/{vhost}/q/browse", PERMITTED, {}, "read queue q", changes=False),
    post("warren/exchanges/{vhost}/e/trace", MEMBERS, {}, changes=False),
    post("warren/queues/{vhost}/q/replay", PERMITTED, {}, "read queue q", changes=False),
    put(
        "parameters/operator_policy/{vhost}/p",
        ADMINISTRATORS,
        {"value": POLICY | {"priority": 1}},
        marks=DIFFERS,
    ),
    delete("parameters/operator_policy/{vhost}/p", ADMINISTRATORS, marks=DIFFERS),
    put(
        "parameters/federation-upstream/{vhost}/up",
        POLICYMAKERS,
        lambda site: {"value": {"uri": f"amqp://{site.vhost.nodes[0].amqp}/no-such-vhost"}},
        marks=DIFFERS,
    ),
    delete("parameters/shovel/{vhost}/s", POLICYMAKERS, marks=DIFFERS),
    delete("shovels/vhost/{vhost}/s", POLICYMAKERS, marks=DIFFERS),
    delete("shovels/vhost/{vhost}/s/restart", POLICYMAKERS, changes=False, marks=DIFFERS),
    delete(
        "federation-links/vhost/{vhost}/{link}/{node}/restart", POLICYMAKERS, changes=False, marks=DIFFERS
    ),
    put("warren/vhosts/{spare}/link-hosts", ADMINISTRATORS, {"hosts": ["127.0.0.1"]}),
    delete("warren/vhosts/{spare}/link-hosts", ADMINISTRATORS),
    put("global-parameters/{spare}", ADMINISTRATORS, {"value": "new"}, marks=DIFFERS),
    delete("global-parameters/{spare}", ADMINISTRATORS, marks=DIFFERS),
    put("cluster-name", ADMINISTRATORS, lambda site: site.api.get("cluster-name"), changes=False),
    delete("auth/attempts/{node}", ADMINISTRATORS, changes=False, marks=DIFFERS),
    post("vhosts/{spare}/deletion/protection", ADMINISTRATORS, {}),
    delete("vhosts/{spare}/deletion/protection", ADMINISTRATORS, changes=False),
    post("vhosts/{spare}/start/{node}", ADMINISTRATORS, {}, changes=False, marks=DIFFERS),
    post("all-configuration", ADMINISTRATORS, {}, changes=False),
    post("warren/session", MANAGERS, None, changes=False),
    post("definitions", ADMINISTRATORS, {}, changes=False),
    post("definitions/{vhost}", ADMINISTRATORS, {"exchanges": [{"name": "new", "type": "direct"}]}),
    post("users/bulk-delete", ADMINISTRATORS, lambda site: {"users": [site.spare]}),
    put("feature-flags/quorum_queue/enable", ADMINISTRATORS, {}, changes=False),
    delete("connections/username/{spare}", ADMINISTRATORS, changes=False),
    delete("connections/{connection}", ADMINISTRATORS),
    delete("stream/connections/{vhost}/{stream_connection}", ADMINISTRATORS),
    put("warren/queues/{vhost}/new", inside("policymaker", "administrator"), DEAD_LETTERS, *DECLARES_QUEUE),
    put("warren/super-streams/{vhost}/new", PERMITTED, {"binding_keys": ["0"]}, *for_super_stream("new")),
    delete("warren/super-streams/{vhost}/super", PERMITTED, *for_super_stream("super")),
    put("warren/nodes/{node}/zone", ADMINISTRATORS, {"zone": "new"}),
    delete("warren/nodes/{node}/decommission", ADMINISTRATORS, changes=False),
    post("warren/found", ADMINISTRATORS, lambda site: site.charter(), changes=False),
    post("warren/join", ADMINISTRATORS, lambda site: site.invitation(), changes=False),
    post("warren/recovery", ADMINISTRATORS, {"lost_nodes": []}, changes=False),
    # MessagePack bodies that ask for nothing, or for a queue that does not exist.
    *(
        post(f"warren/{path}", ADMINISTRATORS, body, changes=False)
        for path, body in [
            ("backup/mark", b"\x00"),
            ("backup/page", b"\x94\x00\x92\x92\x01\x01\x01\x92\x00\x00\xc2"),
            ("restore/check", b"\x94\x01\x00\x00\x90"),
            ("restore/definitions", b"\x90"),
            ("restore/messages", b"\x92\x92\xa1/\xa4none\x93\x01\x00\x90"),
        ]
    ),
]
DECOMMISSION = put("warren/nodes/{node}/decommission", ADMINISTRATORS, None)
# These would move the queues of other tests. test_replicas.py has an administrator do them.
MOVES = [
    post("rebalance/queues", ADMINISTRATORS, {}),
    post("queues/quorum/{vhost}/busy/replicas/add", ADMINISTRATORS, {}),
    delete("queues/quorum/{vhost}/busy/replicas/delete", ADMINISTRATORS),
    post("queues/quorum/replicas/on/{node}/grow", ADMINISTRATORS, {}),
    delete("queues/quorum/replicas/on/{node}/shrink", ADMINISTRATORS),
]
ROWS = [*READS, *WRITES, *MOVES, DECOMMISSION]


def name_of(wire):
    ends = wire.socket.getsockname(), wire.socket.getpeername()
    return escape(" -> ".join(f"{host}:{port}" for host, port in ends))


class Site(Estate):
    """An estate with a caller of each kind, and with the settings that only this API reaches."""

    def __init__(self, nodes, cleanup, is_warren):
        super().__init__(nodes, cleanup)
        self.is_warren = is_warren
        homes = {"inside": self.vhost, "outside": self.elsewhere}
        self.callers = {(tag, side): self.api.login(homes[side].user(tag)) for tag in TAGS for side in homes}
        self.spare = self.vhost.user_name()
        cleanup.callback(self.api.status, "DELETE", f"vhosts/{self.spare}")
        cleanup.callback(self.api.status, "DELETE", f"global-parameters/{self.spare}")
        self.names = {"vhost": self.vhost.name, "resident": self.resident, "spare": self.spare}
        self.names["port"] = self.api.address.rsplit(":", 1)[1]
        self.names["node"] = self.api.names("nodes")[0]
        if is_warren:
            self.names["cursor"] = self.api.get("warren/changes")["cursor"]
            for kind in ("queues", "exchanges"):
                path = f"{kind}/{self.vhost}/owned"
                assert self.api.status("PUT", path, {"durable": True}, x_warren_owner=self.vhost.name) == 201
            # The change feed now has this owner to name.
            self.api.delete(f"exchanges/{self.vhost}/owned")
        self.furnish()

    def furnish(self):
        self.furnish_streams()
        self.furnish_queues()
        for path, body in {
            "vhosts/{vhost}": {"description": ""},
            "vhosts/{spare}": {},
            "global-parameters/{spare}": {"value": "old"},
            "users/{spare}": {"password_hash": "", "tags": ""},
            "permissions/{vhost}/{spare}": EVERYTHING,
            "topic-permissions/{vhost}/{resident}": TOPICS,
            "vhost-limits/{vhost}/max-queues": {"value": 100},
            "user-limits/{resident}/max-channels": {"value": 100},
            "policies/{vhost}/p": POLICY,
            "operator-policies/{vhost}/p": POLICY,
            **({"warren/nodes/{node}/zone": {"zone": None}} if self.is_warren else {}),
        }.items():
            self.api.put(path.format(**self.names), body)
        self.api.delete(f"vhosts/{self.spare}/deletion/protection")
        if self.is_warren:
            self.furnish_links()

    def furnish_links(self):
        """They fail at their first login, so that they change nothing."""
        refused, keys = f"amqp://{self.spare}@/no-such-vhost", {"reconnect_delay": 0}
        self.api.put(f"warren/vhosts/{self.spare}/link-hosts", {"hosts": []})
        set_shovel(self.vhost, refused, refused, **keys)
        set_upstream(self.vhost, refused, **keys)
        self.vhost.policy("federation", "^amq.match$", apply_to="exchanges", federation_upstream="up")
        await_links(self.vhost, ["error"])
        self.names["link"] = self.api.get(f"federation-links/{self.vhost}")[0]["id"]

    def begin_as_resident(self):
        wire = Amqp10Wire(self.vhost.nodes[-1].amqp)
        self.vhost._cleanup.callback(wire.close)
        assert wire.log_in(self.resident, "secret") == 0
        wire.open(self.vhost.name)
        wire.begin()
        ends = {"source": composite("source"), "target": composite("target")}
        wire.send("attach", name=self.resident, handle=0, role=False, initial_delivery_count=0, **ends)
        wire.expect("attach")
        return wire

    def connect_resident(self):
        for name, connect in [
            ("connection", self.consume_as_resident),
            ("stream_connection", self.stream_as_resident),
            ("amqp10_connection", self.begin_as_resident),
        ]:
            if name not in self.names:
                self.names[name] = name_of(connect())
                eventually(lambda name=name: self.api.status("GET", f"connections/{self.names[name]}"), 200)

    def charter(self):
        cluster = self.api.get("warren/cluster")
        nodes = [{key: node[key] for key in ("id", "name", "address")} for node in cluster["nodes"]]
        return {"cluster_id": cluster["cluster_id"], "nodes": nodes}

    def invitation(self):
        charter = self.charter()
        return {"cluster_id": charter["cluster_id"], "peers": [node["address"] for node in charter["nodes"]]}

    def state(self):
        paths = ["vhosts/{vhost}/permissions", "vhosts/{vhost}/topic-permissions", "users"]
        paths += [kind + "/{vhost}" for kind in ("vhost-limits", "policies", "operator-policies")]
        settings = {path: self.api.get(path.format(**self.names)) for path in paths}
        settings["vhosts"] = {
            it["name"]: (it["description"], it["protected_from_deletion"], it.get("warren_link_hosts"))
            for it in self.api.get("vhosts")
        }
        settings["parameter"] = self.api.request("GET", f"global-parameters/{self.spare}").body
        settings["connections"] = self.api.names(f"stream/connections/{self.vhost}")
        if self.is_warren:
            settings["links"] = [self.api.get(f"parameters/{it}/{self.vhost}") for it in LINK_COMPONENTS]
            members = self.api.get("warren/cluster")["nodes"]
            settings["nodes"] = [(node["zone"], node["decommissioning"]) for node in members]
        return super().state() | settings

    def request(self, caller, row, **headers):
        body = row.body(self) if callable(row.body) else row.body
        return caller.request(row.method, row.path.format(**self.names), body, **headers)

    def is_told_of(self, response):
        return self.vhost.name.encode() in response.body or self.resident.encode() in response.body

    def assert_refused(self, caller, row, **headers):
        __tracebackhide__ = True
        response = self.request(caller, row, **headers)
        assert response.status == 401, self.describe(caller)
        assert not response.body or json.loads(response.body).keys() == {"error", "reason"}
        # A missing permission is named, with the vhost that the caller itself named.
        assert row.needs or not self.is_told_of(response)

    def assert_others_refused(self, row):
        __tracebackhide__ = True
        self.assert_refused(self.api.login(None), row)
        for kind in self.callers.keys() - row.admitted:
            self.assert_refused(self.callers[kind], row)

    def describe(self, caller):
        return next((kind for kind, known in self.callers.items() if known == caller), caller.user)


@pytest.fixture(scope="module")
def furnished(nodes, is_warren):
    with ExitStack() as cleanup:
        yield Site(nodes, cleanup, is_warren)


@pytest.fixture
def site(furnished):
    furnished.connect_resident()
    return furnished


def test_every_route_has_a_row():
    routes = http_routes()
    assert {route_of(path, routes) for path in PUBLIC + [row.path for row in ROWS]} == set(routes)


@pytest.mark.differs
def test_no_route_takes_a_method_that_has_no_row(site):
    routes, served = http_routes(), {}
    for row in [*ROWS, *(get(path, NOBODY) for path in PUBLIC)]:
        served.setdefault(route_of(row.path, routes), (row.path, set()))[1].add(row.method)
    for path, methods in served.values():
        for method in {"GET", "PUT", "POST", "DELETE", "PATCH"} - methods:
            assert site.api.status(method, path.format(**site.names)) == 405, f"{method} {path}"


@pytest.mark.differs
@pytest.mark.parametrize("path", PUBLIC)
def test_a_probe_needs_no_login_and_tells_nothing(site, path):
    assert site.api.login(None).get(path) == {"status": "ok"}


@pytest.mark.parametrize("row", [row.param() for row in READS])
def test_who_may_read(site, row):
    site.assert_others_refused(row)
    shown = row.admitted if row.shown is None else row.shown

    def outcome(kind):
        response = site.request(site.callers[kind], row)
        return response.status, site.is_told_of(response)

    # First those who see something: RabbitMQ's figures lag, and until they are there nobody does.
    for kind in shown:
        eventually(lambda kind=kind: (kind, outcome(kind)), (kind, (200, True)))
    for kind in row.admitted - shown:
        assert outcome(kind) == (200, False), kind


@pytest.mark.parametrize("row", [row.param() for row in WRITES])
def test_who_may_write(site, row):
    least = min(row.admitted, key=lambda kind: (TAGS.index(kind[0]), kind[1] == "inside"))
    caller = site.callers[least]
    if row.needs:
        site.api.put(f"users/{site.visitor}", {"password": "secret", "tags": least[0]})
        caller = site.api.login(site.visitor)

    def permit(permissions):
        site.api.put(f"permissions/{site.vhost}/{site.visitor}", permissions)

    permit(only(row.needs))
    before = site.state()
    site.assert_others_refused(row)
    for need in row.needs:
        permit(all_but(need))
        site.assert_refused(caller, row)
    permit(only(row.needs))
    assert site.state() == before

    try:
        assert site.request(caller, row).status in (200, 201, 204)
        eventually(lambda: site.state() != before, row.changes)
    finally:
        if row.path.endswith("connection}"):
            del site.names[row.path.rsplit("{", 1)[1][:-1]]
        site.furnish()


@pytest.mark.differs
def test_only_an_administrator_decommissions(site, tmp_path):
    before = site.state()
    site.assert_others_refused(DECOMMISSION)
    assert site.state() == before
    with warren_nodes(os.environ["WARREN_BIN"], tmp_path) as nodes:
        Management(nodes[0].http).put(DECOMMISSION.path.format(node="node2"))


@pytest.mark.parametrize("row", [row.param() for row in MOVES])
def test_only_an_administrator_moves_replicas(site, row):
    site.assert_others_refused(row)


@pytest.mark.differs
def test_only_an_administrator_acts_for_an_owner(site):
    owned, owner = "queues/{vhost}/owned", site.vhost.name
    before = site.state()
    for kind in site.callers.keys() - ADMINISTRATORS:
        for row in [
            get(owned, None),
            delete(f"{owned}?release=true", None),
            put("exchanges/{vhost}/e", None, {}),
        ]:
            site.assert_refused(site.callers[kind], row, x_warren_owner=owner)
    assert site.state() == before
    administrator = site.callers["administrator", "inside"]
    assert site.request(administrator, get(owned, None), x_warren_owner=owner).json["warren_owner"] == owner


def test_a_manager_sees_and_closes_its_own_connections(site):
    resident = site.api.login(site.resident)
    wire = site.vhost.wire().open(site.vhost.name, user=site.resident)
    path = f"connections/{name_of(wire)}"
    eventually(lambda: resident.status("GET", path), 200)
    resident.delete(path)
    assert wire.expect(spec.Connection.Close).reply_code == 320
