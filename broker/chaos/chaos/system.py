"""Commands and waits, and how either fails a run."""

import asyncio
import subprocess
import time
from collections.abc import Awaitable, Callable, Sequence

PATIENCE_SECONDS = 120


class Failure(Exception):
    pass


async def command(*words: object, stdin: str = "") -> None:
    arguments = [str(word) for word in words]
    result = await asyncio.to_thread(subprocess.run, arguments, input=stdin, capture_output=True, text=True)
    if result.returncode:
        raise Failure(f"`{' '.join(arguments)}` failed: {result.stderr.strip()}")


async def until_none(what: str, remaining: Callable[[], Sequence[str] | Awaitable[Sequence[str]]]) -> None:
    """Waits until `remaining` names nothing."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        answer = remaining()
        names = await answer if isinstance(answer, Awaitable) else answer
        if not names:
            return
        if time.monotonic() > deadline:
            raise Failure(f"{what} after {PATIENCE_SECONDS} s: {', '.join(names)}")
        await asyncio.sleep(0.2 if isinstance(answer, Awaitable) else 0.03)
