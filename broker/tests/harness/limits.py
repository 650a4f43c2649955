"""What the tests of limits share."""

from typing import Any

from pika import spec

from .wire import Wire

MANY = 50
PROBE = b"GET /api/warren/health/ready HTTP/1.1\r\nhost: x\r\n"
LONG_TEXT = {"k": "v" * 60_000}


def refusal(wire: Wire, kind: type = spec.Connection.Close) -> str:
    """The text of the close that comes after any number of other replies."""
    while not isinstance(method := wire.read().method, spec.Connection.Close | spec.Channel.Close):
        pass
    assert isinstance(method, kind), method
    return method.reply_text


def nested(depth: int) -> dict[str, Any]:
    return {"n": nested(depth - 1)} if depth > 1 else {}
