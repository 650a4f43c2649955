"""What the broker's source says that it serves, so that a table can show that it leaves nothing out."""

import re
from collections.abc import Iterator
from pathlib import Path

BROKER = Path(__file__).parents[2]
HTTP = BROKER / "server/src/http"

Route = tuple[str, ...]
"""For each segment of a path: a literal, several joined by `|`, or `*` for a name."""


def amqp_methods() -> set[str]:
    source = (BROKER / "protocol/src/amqp091/method.rs").read_text()
    return set(re.findall(r'^ +\d+ \d+ "(.+?)"', source, re.MULTILINE))


def stream_commands() -> set[int]:
    keys = (BROKER / "protocol/src/stream/code.rs").read_text().split("\n}")[0]
    return {int(key, 16) for key in re.findall(r"u16 = 0x(\w\w);", keys)}


def http_routes() -> list[Route]:
    """In the order in which the broker tries them."""
    routers = dict(_routers())
    reached = set()

    def expand(prefix: Route, router: str) -> Iterator[Route]:
        reached.add(router)
        for alternatives, action in routers[router]:
            for pattern in re.findall(r"\[(.*?)\]", alternatives):
                parts = [part.strip() for part in pattern.split(",") if part.strip()]
                fixed = prefix + tuple(_segment(part) for part in parts if not part.endswith(".."))
                if parts[-1:] == ["step"]:
                    source = (HTTP / f"{action.split('::')[0].strip()}.rs").read_text()
                    steps = source.split("match step {")[1].split("\n}")[0]
                    yield from (
                        (*fixed[:-1], it) for it in re.findall(r'^ {8}"(.+?)" =>', steps, re.MULTILINE)
                    )
                elif not parts or not parts[-1].endswith(".."):
                    yield fixed
                elif ".len() <= 1" in alternatives:
                    yield from (fixed, (*fixed, "*"))
                else:
                    inner = re.findall(r"\w+::\w+(?=\()", action)[0]
                    yield from expand(fixed, inner.replace("self::", router.split("::")[0] + "::"))

    routes = [("warren", "health", "live"), ("warren", "health", "ready"), ("warren", "session")]
    routes += [*expand((), "mod::route"), *expand(("warren",), "cluster::serve")]
    assert reached == routers.keys(), "no route is known to lead to these"
    return routes


def route_of(path: str, routes: list[Route]) -> Route:
    segments = path.split("?")[0].split("/")
    for route in routes:
        if len(route) == len(segments) and all(
            wanted == "*" or segment in wanted.split("|")
            for wanted, segment in zip(route, segments, strict=True)
        ):
            return route
    raise AssertionError(f"no route serves {path}")


def _routers() -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Each function that has a `match *path`, with its arms."""
    for file in HTTP.rglob("*.rs"):
        for name, body in re.findall(r"fn (\w+)\((.*?)\n}", file.read_text(), re.DOTALL):
            if "match *path {" in body:
                yield f"{file.stem}::{name}", re.findall(r"^ {8}(\[.*?) =>(.*)", body, re.MULTILINE)


def _segment(pattern: str) -> str:
    return "|".join(re.findall(r'"(.*?)"', pattern)) or "*"
