"""The broker's processes, and what their HTTP API says."""

import asyncio
import base64
import json
import os
import signal
import subprocess
from collections.abc import Sequence
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from .disks import Disk
from .network import CLUSTER_PORT, inside
from .system import Failure, until_none

USER = PASSWORD = "chaos"
AMQP_PORT, STREAM_PORT, HTTP_PORT = 5672, 5552, 15672
METADATA = "metadata"


class Node:
    def __init__(self, name: str, host: str, disk: Disk, log: Path) -> None:
        self.name, self.host, self.disk, self.log = name, host, disk, log
        self.data = disk.path / "data"
        self.is_frozen = False
        self._process: subprocess.Popen[bytes] | None = None
        self._command: list[str] = []
        self._settings: dict[str, str] = {}

    def configure(self, program: Path, peers: Sequence["Node"], wal_bytes: int, shards: int) -> None:
        self._command = [*inside(self.host), str(program), "serve"]
        self._settings = {
            "PATH": os.environ["PATH"],
            "RUST_BACKTRACE": "1",
            "WARREN_LOG": os.environ.get("WARREN_LOG", "info"),
            "WARREN_NODE_NAME": self.name,
            "WARREN_DATA_DIR": str(self.data),
            "WARREN_AMQP_LISTEN": f"{self.host}:{AMQP_PORT}",
            "WARREN_STREAM_LISTEN": f"{self.host}:{STREAM_PORT}",
            "WARREN_HTTP_LISTEN": f"{self.host}:{HTTP_PORT}",
            "WARREN_CLUSTER_LISTEN": f"{self.host}:{CLUSTER_PORT}",
            "WARREN_PEERS": ",".join(f"{peer.host}:{CLUSTER_PORT}" for peer in peers),
            "WARREN_CLUSTER_SECRET": "the secret of a test cluster",
            "WARREN_DEFAULT_USER": USER,
            "WARREN_DEFAULT_PASSWORD": PASSWORD,
            "WARREN_WAL_BYTES": str(wal_bytes),
            "WARREN_SHARDS": str(shards),
        }

    @property
    def is_running(self) -> bool:
        return self._process is not None and not self.is_frozen

    def start(self) -> None:
        assert self._process is None
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(self._command, env=self._settings, stdout=log, stderr=log)

    def kill(self) -> subprocess.Popen[bytes] | None:
        """Returns the process, to be waited for."""
        process, self._process, self.is_frozen = self._process, None, False
        if process:
            process.kill()
        return process

    def freeze(self, frozen: bool) -> None:
        if self._process:
            self._process.send_signal(signal.SIGSTOP if frozen else signal.SIGCONT)
            self.is_frozen = frozen

    def check_alive(self) -> None:
        if self._process and (status := self._process.poll()) is not None:
            raise self.exited(status)

    def exited(self, status: int) -> Failure:
        last_lines = "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])
        return Failure(f"{self.name} exited by itself, with status {status}:\n{last_lines}")

    async def ask(self, path: str, put: object = None, seconds: float = 10) -> Any:
        """The answer's JSON, {} if it has none, or None if the request failed."""
        return await asyncio.to_thread(self._ask, path, put, seconds)

    def _ask(self, path: str, put: object, seconds: float) -> Any:
        method, body = ("GET", None) if put is None else ("PUT", json.dumps(put))
        login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        connection = HTTPConnection(self.host, HTTP_PORT, timeout=seconds)
        try:
            connection.request(method, f"/api/{path}", body, {"authorization": f"Basic {login}"})
            response = connection.getresponse()
            return json.loads(response.read() or "{}") if response.status < 300 else None
        except (OSError, HTTPException):
            return None
        finally:
            connection.close()


async def kill(nodes: Sequence[Node]) -> None:
    """All in the same instant."""
    for node, process in [(node, node.kill()) for node in nodes]:
        if process and (status := await asyncio.to_thread(process.wait)) != -signal.SIGKILL:
            raise node.exited(status)


async def watch(nodes: Sequence[Node]) -> None:
    while True:
        for node in nodes:
            node.check_alive()
        await asyncio.sleep(0.2)


def panics(nodes: Sequence[Node]) -> list[str]:
    logs = {node.name: node.log.read_text(errors="replace").splitlines() for node in nodes}
    return [f"{name}: {line}" for name, lines in logs.items() for line in lines if "panicked at" in line]


async def until_settled(nodes: Sequence[Node]) -> None:
    async def unsettled() -> list[str]:
        return [node.name for node in nodes if not (await node.ask("warren/cluster") or {}).get("settled")]

    await until_none("the cluster has not settled", unsettled)


async def until_disk_alarm(node: Node) -> None:
    async def quiet() -> list[str]:
        return [] if (await node.ask(f"nodes/{node.name}") or {}).get("disk_free_alarm") else [node.name]

    await until_none("no disk alarm", quiet)


async def leader(nodes: Sequence[Node], group: str) -> Node | None:
    """Of a queue or the metadata, as the first running node knows it, if that answers soon."""
    path, key = ("warren/cluster", "metadata_leader") if group == METADATA else (queue_path(group), "leader")
    running = [node for node in nodes if node.is_running]
    answer = await running[0].ask(path, seconds=1) if running else None
    return next((node for node in running if answer and node.name == answer.get(key)), None)


def queue_path(queue: str) -> str:
    return f"queues/%2F/{queue}"
