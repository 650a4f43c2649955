"""A small filesystem for each node: ext4 on a loop device where that is allowed, and otherwise tmpfs."""

import errno
import fcntl
import os
import struct
from pathlib import Path

from .system import Failure, command

SIZE = 512 << 20
_LOOP_MAJOR = 7
_EXT4_IOC_SHUTDOWN = 0x8004587D
_EXT4_GOING_FLAGS_NOLOGFLUSH = 2


class Disk:
    def __init__(self, path: Path, is_ext4: bool) -> None:
        self.path = path
        self._image = path.with_suffix(".image") if is_ext4 else None
        self._filler = path / "foreign"

    async def create(self) -> None:
        self.path.mkdir(parents=True)
        if self._image:
            with self._image.open("wb") as image:
                image.truncate(SIZE)
            await command("mkfs.ext4", "-q", "-m", 0, "-b", 4096, self._image)
        await self._mount()

    async def remove(self) -> None:
        await command("umount", self.path)
        if self._image:
            self._image.unlink()

    def fill(self) -> None:
        """Takes every byte that is free now."""
        descriptor = os.open(self._filler, os.O_WRONLY | os.O_CREAT)
        try:
            step = SIZE
            while step:
                try:
                    os.posix_fallocate(descriptor, os.fstat(descriptor).st_size, step)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    step //= 2
        finally:
            os.close(descriptor)

    def free(self) -> None:
        self._filler.unlink()
        # Or a power cut would bring the file back.
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    async def mount_again(self) -> None:
        """Nothing may have a file open."""
        await command("umount", self.path)
        await self._mount()

    def lose_unsynced(self) -> None:
        """As a power cut does. The disk fails everything until it is mounted again."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            # The call stops whichever filesystem the directory is on.
            if not self.path.is_mount() or os.major(os.fstat(descriptor).st_dev) != _LOOP_MAJOR:
                raise Failure(f"{self.path} is not a loop mount")
            fcntl.ioctl(descriptor, _EXT4_IOC_SHUTDOWN, struct.pack("I", _EXT4_GOING_FLAGS_NOLOGFLUSH))
        finally:
            os.close(descriptor)

    async def _mount(self) -> None:
        if self._image:
            await command("mount", "-t", "ext4", "-o", "loop", self._image, self.path)
        else:
            await command("mount", "-t", "tmpfs", "-o", f"size={SIZE}", "tmpfs", self.path)


async def why_no_ext4(scratch: Path) -> str | None:
    disk = Disk(scratch / "trial", is_ext4=True)
    try:
        await disk.create()
    except Failure as failure:
        return str(failure).splitlines()[0]
    await disk.remove()
    return None
