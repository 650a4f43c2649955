"""A body names its copy on its first line. The rest is noise that differs from copy to copy."""

import random
import re
import zlib

from .history import Copy

BULK_SIZE = 256 << 10
_NOISE = random.Random(0).randbytes(2 << 20)
_NAME = re.compile(rb"([\w.-]+)/(\d+)/(\d+)\n")


def body(copy: Copy, size: int) -> bytes:
    name = f"{copy}\n".encode()
    start = zlib.crc32(name) % (len(_NOISE) - size)
    return name + _NOISE[start : start + size]


def named_in(body: bytes) -> Copy | None:
    match = _NAME.match(body)
    return Copy(match[1].decode(), int(match[2]), int(match[3])) if match else None


def usual_size(rng: random.Random) -> int:
    """Mostly small. The largest take several frames, and are larger than a stream's chunk."""
    return rng.randrange(rng.choices([200, 4_000, 40_000, 400_000], [800, 180, 18, 2])[0])
