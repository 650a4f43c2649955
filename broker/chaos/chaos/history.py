"""What the clients did and saw, in the one order in which it was recorded.

An action is recorded before it is taken, and an answer after it came. So if an answer stands before an action
here, the broker also had them in that order.
"""

import json
import time
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple


class QueueType(StrEnum):
    QUORUM = "quorum"
    CLASSIC = "classic"
    STREAM = "stream"


class Copy(NamedTuple):
    """One publish of a message, which its body names. The broker may store each copy once.

    An AMQP client's republish is the next attempt. A named stream publisher sends the same copy again.
    """

    publisher: str
    number: int
    attempt: int

    def __str__(self) -> str:
        return f"{self.publisher}/{self.number}/{self.attempt}"


@dataclass(frozen=True)
class Published:
    queue: str
    copy: Copy
    checksum: int
    sequence: str
    """Within which the broker keeps the order: a channel, or a stream publisher's name."""


@dataclass(frozen=True)
class Confirmed:
    queue: str
    copy: Copy


@dataclass(frozen=True)
class Refused:
    queue: str
    copy: Copy


@dataclass(frozen=True)
class Subscribed:
    queue: str
    session: str
    prefetch: int = 0
    offset: int = 0


@dataclass(frozen=True)
class Delivered:
    queue: str
    session: str
    copy: Copy | None
    """None if the body names none."""
    checksum: int
    redelivered: bool = False
    offset: int = 0


@dataclass(frozen=True)
class Acked:
    """The session acknowledges all that it has received."""

    queue: str
    session: str


@dataclass(frozen=True)
class Note:
    """For whoever reads the history: faults, connections and their ends."""

    text: str


Event = Published | Confirmed | Refused | Subscribed | Delivered | Acked | Note


class History:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self._times: list[float] = []

    @property
    def position(self) -> int:
        return len(self.events)

    def record(self, event: Event) -> None:
        self.events.append(event)
        self._times.append(time.time())

    def save(self, path: Path) -> None:
        """One JSON object a line, with the time of day in UTC, as the nodes log it."""
        with path.open("w") as file:
            for seconds, event in zip(self._times, self.events, strict=True):
                clock = f"{time.strftime('%T', time.gmtime(seconds))}.{int(seconds % 1 * 1e6):06}"
                fields = {k: str(v) if isinstance(v, Copy) else v for k, v in vars(event).items()}
                print(json.dumps({"time": clock, "event": type(event).__name__} | fields), file=file)
