"""What the broker's source says that it serves, so that a table can show that it leaves nothing out."""

import re
from pathlib import Path

BROKER = Path(__file__).parents[2]

Route = tuple[str, ...]
"""For each segment of a path: a literal, several joined by `|`, or `{name}`."""


def amqp_methods() -> set[str]:
    source = (BROKER / "protocol/src/amqp091/method.rs").read_text()
    return set(re.findall(r'^ +\d+ \d+ "(.+?)"', source, re.MULTILINE))


def stream_commands() -> set[int]:
    keys = (BROKER / "protocol/src/stream/code.rs").read_text().split("\n}")[0]
    return {int(key, 16) for key in re.findall(r"u16 = 0x(\w\w);", keys)}


def http_routes() -> list[Route]:
    """In the order in which the broker tries them."""
    source = (BROKER / "server/src/http/routes.rs").read_text()
    arms = re.findall(r"^ {8}(\[.*?) =>", source, re.MULTILINE | re.DOTALL)
    assert len(arms) == source.count("=>") - source.count("_ =>"), "an arm of routes.rs is not understood"
    patterns = [pattern for arm in arms for pattern in re.findall(r"\[(.*?)\]", arm, re.DOTALL)]
    routes = (tuple(_segment(part) for part in pattern.split(",") if part.strip()) for pattern in patterns)
    return list(dict.fromkeys(routes))


def route_of(path: str, routes: list[Route]) -> Route:
    segments = path.split("?")[0].split("/")
    for route in routes:
        if len(route) == len(segments) and all(
            wanted.startswith("{") or segment in wanted.split("|")
            for wanted, segment in zip(route, segments, strict=True)
        ):
            return route
    raise AssertionError(f"no route serves {path}")


def _segment(pattern: str) -> str:
    assert ".." not in pattern, "each route has a pattern of its own"
    return "|".join(re.findall(r'"(.*?)"', pattern)) or "{" + pattern.strip().lstrip("_") + "}"
