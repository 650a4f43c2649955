"""The forms for queues and policies offer what the broker takes, and nothing else."""

import re
from dataclasses import dataclass

import pytest
from playwright.sync_api import expect

from harness.console import enter
from harness.sources import BROKER

KINDS = ["classic", "quorum", "stream"]
OLD_NAMES = {"queue-master-locator"}
# Where the least value or the last choice would not do.
VALUES = {
    "overflow": "reject-publish",
    "dead-letter-exchange": "amq.fanout",
    "dead-letter-routing-key": "key",
    "max-age": "7D",
    "single-active-consumer": True,
}


@dataclass(frozen=True)
class Key:
    name: str
    bounds: list[str]
    kinds: set[str]
    """Those on which it has an effect."""
    holders: str

    @property
    def argument(self):
        return "x-quorum-target-group-size" if self.name == "target-group-size" else f"x-{self.name}"


def brokers_keys():
    source = (BROKER / "core/src/policy/keys.rs").read_text()
    table = source.split("pub static KEYS")[1].split("\n};")[0]
    table = table.replace("TARGET_GROUP_SIZE", '"target-group-size"').replace("TEN_YEARS", "315360000000")
    rows = re.findall(r'key\("(.+?)", +(.+?), +(\w+), +(\w+), +(\w+)\)(.*)', table)
    assert len(rows) == table.count(" key(") > 0
    return [
        Key(
            name,
            re.findall(r"\b\d+\b", rule.replace("_", "")),
            {kind for kind, support in zip(KINDS, supports, strict=True) if support in ("Yes", "Lax")},
            holders,
        )
        for name, rule, *supports, holders in rows
        if name not in OLD_NAMES
    ]


def fill_every_key(console):
    """Gives the values that it entered, and each field's bounds."""
    console.unfold()
    fields = console.dialog.locator("details :is(input, select)").evaluate_all(
        """all => all.map(it => ({
            name: it.name,
            bounds: [it.min, it.max].filter(Boolean),
            last: it.options && [...it.options].at(-1).value,
            help: document.getElementById(it.getAttribute("aria-describedby")).textContent,
        }))"""
    )
    entered = {}
    for field in fields:
        name = field["name"]
        assert field["help"], name
        entered[name] = (
            VALUES.get(name.removeprefix("x-")) or field["last"] or (3 if "-size" in name[-5:] else 200)
        )
        if name.endswith("expires"):
            entered[name] = 600_000
        enter(console.dialog.locator(f"[name='{name}']"), str(entered[name]).replace("True", "true"))
    return entered, {field["name"]: field["bounds"] for field in fields}


@pytest.mark.parametrize("kind", KINDS)
def test_the_add_form_has_every_argument_of_the_type_and_no_other(console, vhost, kind):
    console.visit("queues")
    console.press("Add queue")
    console.fill({"Name": "q", "Message lifetime": 5})
    console.choose(kind)
    entered, bounds = fill_every_key(console)
    assert bounds == {key.argument: key.bounds for key in brokers_keys() if kind in key.kinds}
    console.submit("Add")
    expect(console.title).to_have_text("q")
    queue = vhost.describe()
    assert (queue["arguments"], queue["warren_warnings"]) == (entered | {"x-queue-type": kind}, [])


@pytest.mark.parametrize(("noun", "holder"), [("policy", ".policy("), ("operator policy", ".operator(")])
def test_the_policy_form_has_every_key_that_a_policy_can_hold(console, vhost, noun, holder):
    vhost.queue("quorum")
    console.visit("policies", query="tab=operator+policies" if "operator" in noun else "")
    console.press(f"Add {noun}")
    console.fill({"Name": "p", "Pattern": "^q$"})
    for target, kind in {"classic_queues": "classic", "streams": "stream", "quorum_queues": "quorum"}.items():
        console.fill({"Applies to": target})
        offered = console.dialog.locator("details :is(input, select)").evaluate_all(
            "all => all.map(it => it.name)"
        )
        assert set(offered) == {
            key.name for key in brokers_keys() if kind in key.kinds and holder in key.holders
        }
    entered, _ = fill_every_key(console)
    console.submit("Save")
    assert vhost.describe()["effective_policy_definition"] == entered

    console.press("Edit", console.row("^q$"))
    console.fill({"Most messages": 7})
    console.submit("Save")
    assert vhost.describe()["effective_policy_definition"] == entered | {"max-length": 7}
    console.press("Delete", console.row("^q$"))
    console.submit("Delete")
    assert vhost.describe()["effective_policy_definition"] == {}


def test_an_edit_keeps_the_arguments_that_it_does_not_touch(console, vhost, api):
    kept = {
        "x-queue-type": "classic",
        "x-dead-letter-exchange": "",
        "x-max-length-bytes": 2**53 + 1,
        "team": ["a"],
    }
    api.put(f"queues/{vhost}/q", {"durable": True, "arguments": kept | {"x-max-length": 5}})
    console.visit("queues", vhost, "q", query="tab=settings")
    console.press("Edit arguments")
    console.fill({"Most messages": "", "Message lifetime": 90_000})
    expect(console.dialog).to_contain_text("1.5 min")
    console.submit("Save")
    assert vhost.describe()["arguments"] == kept | {"x-message-ttl": 90_000}


def test_a_refusal_stays_in_the_form_with_what_was_typed(console, vhost):
    vhost.queue("classic")
    console.visit("queues")
    console.press("Add queue")
    console.choose("stream")
    for name, complaint in {"q": "That name is taken", "new": "x-max-age", "..": "cannot address"}.items():
        console.fill({"Name": name, "Keep for": "a week"})
        console.press("Add", console.dialog)
        expect(console.dialog.get_by_role("alert")).to_contain_text(complaint)
        expect(console.dialog.get_by_label("Keep for")).to_have_value("a week")
