import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .management import Management
from .waiting import eventually

ANY_PORTS = {f"WARREN_{name}_LISTEN": "127.0.0.1:0" for name in ("AMQP", "STREAM", "HTTP", "METRICS")}


@dataclass(frozen=True)
class Node:
    amqp: str
    stream: str
    http: str
    log: Path | None = None


class Process:
    """`warren serve`, which runs from entering to leaving. Without a `log`, it shares our standard error."""

    def __init__(
        self, binary: str, settings: dict[str, str], log: Path | None = None, launcher: Sequence[str] = ()
    ) -> None:
        self.settings = ANY_PORTS | settings
        self.log = log
        self.listeners: dict[str, str] = {}
        self._command = [*launcher, binary, "serve"]

    def __enter__(self) -> "Process":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Returns once the node listens, which may be before it is ready."""
        stderr = os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND) if self.log else None
        self.child = subprocess.Popen(self._command, env=self.settings, stdout=subprocess.PIPE, stderr=stderr)
        try:
            assert self.child.stdout is not None
            words = self.child.stdout.readline().decode().split()
            assert words[:1] == ["listening"], f"the node did not start:\n{self.logged()[-4000:]}"
            self.listeners = dict(word.split("=") for word in words[1:])
        except BaseException:
            self.kill()
            raise
        finally:
            if stderr is not None:
                os.close(stderr)

    def kill(self) -> None:
        with self.child:
            self.child.kill()

    @property
    def node(self) -> Node:
        return Node(self.listeners["amqp"], self.listeners["stream"], self.listeners["http"], self.log)

    def await_ready(self) -> None:
        eventually(lambda: Management(self.listeners["http"]).status("GET", "warren/health/ready"), 200)

    def logged(self) -> str:
        return self.log.read_text(errors="replace") if self.log else ""

    def assert_unharmed(self) -> None:
        __tracebackhide__ = True
        code = self.child.poll()
        assert code is None, f"the node stopped with {code}:\n{self.logged()[-4000:]}"
        assert "panicked at" not in self.logged(), f"the node panicked: see {self.log}"
