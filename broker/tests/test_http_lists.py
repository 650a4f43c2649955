"""Paging, filtering, sorting and choosing columns."""

import pytest

from harness.management import assert_has, escape
from harness.waiting import eventually


@pytest.fixture
def listed(vhost):
    for number, name in enumerate(["b-1", "a-2", "B-3", "c-4", "a.5"]):
        vhost.queue("classic", name, max_length=[9, 10, 100, 2, 1][number])
    return lambda query: vhost.api.get(f"queues/{vhost}?{query}")


def names(items):
    return [item["name"] for item in items]


def test_a_page_says_where_it_is(listed):
    page = listed("page=2&page_size=2&pagination=true&name=&use_regex=false")
    counts = {"total_count": 5, "filtered_count": 5, "item_count": 2, "page_count": 3}
    assert_has(page, counts | {"page": 2, "page_size": 2})
    assert names(page["items"]) == ["a.5", "b-1"]
    assert_has(listed("page=1"), {"page_size": 100, "item_count": 5})


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("name=b-", ["B-3", "b-1"]),
        ("name=a.", ["a.5"]),
        (f"name={escape('^A.[25]$')}&use_regex=true", ["a-2", "a.5"]),
        ("name=none", []),
    ],
)
def test_a_filter_ignores_case(listed, query, expected):
    page = listed(f"page=1&{query}")
    assert (names(page["items"]), page["filtered_count"], page["total_count"]) == (expected, len(expected), 5)


def test_a_list_is_sorted_by_any_field(listed):
    assert names(listed("sort=name&sort_reverse=true")) == ["c-4", "b-1", "a.5", "a-2", "B-3"]


@pytest.mark.differs
def test_a_dot_leads_into_an_object(listed):
    assert listed("columns=arguments.x-max-length")[0] == {"arguments": {"x-max-length": 100}}
    assert names(listed("sort=arguments.x-max-length")) == ["a.5", "c-4", "b-1", "a-2", "B-3"]


def test_columns_apply_to_lists_and_to_single_objects(vhost, api, listed):
    assert listed("columns=name,durable&sort=name")[0] == {"name": "B-3", "durable": True}
    assert api.get(f"vhosts/{vhost}?columns=name") == {"name": vhost.name}


@pytest.mark.parametrize("query", ["page=0", "page=x", "page=1&page_size=501", "page=9&page_size=2"])
def test_an_impossible_page_is_refused(vhost, api, listed, query):
    assert api.status("GET", f"queues/{vhost}?{query}") == 400


def test_vhosts_have_no_totals_without_stats(vhost, api):
    vhost.queue("classic")
    eventually(lambda: "messages" in api.get(f"vhosts/{vhost}"), True)
    shown = [*api.get("vhosts?disable_stats=true"), api.get(f"vhosts/{vhost}?disable_stats=true")]
    assert [it["name"] for it in shown if "messages" in it] == []
