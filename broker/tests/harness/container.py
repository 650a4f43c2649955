"""A node as its image would run it: with the image's variables and paths, in a mount namespace of its own."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from .process import Process

ROOT = Path(__file__).resolve().parents[3]
# $0 is the host's name, and the arguments up to `--` are pairs of a source and a mount point.
SET_UP = """
hostname "$0" && mount -t tmpfs image /var/lib && mount -t tmpfs image /etc || exit
mkdir -p /var/lib/warren /var/lib/rabbitmq/mnesia /etc/rabbitmq
while [ "$1" != -- ]; do
  if [ -d "$1" ]; then mkdir -p "$2"; else touch "$2"; fi
  mount --bind "$1" "$2" && shift 2 || exit
done
shift && exec "$@"
"""


def image_variables() -> dict[str, str]:
    """But for the host to listen on, as tests keep to loopback."""
    (block,) = re.findall(r"^ENV ((?:.*\\\n)*.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    variables = dict(re.findall(r"(\w+)=(\S+)", block))
    assert variables.pop("WARREN_LISTEN_HOST") == "0.0.0.0"
    return variables


class Container(Process):
    def __init__(self, log: Path, mounts: Mapping[str, Path], host: str = "box", **variables: str) -> None:
        pairs = [str(path) for point, source in mounts.items() for path in (source, point)]
        launcher = ["unshare", "--map-root-user", "--mount", "--uts", "sh", "-c", SET_UP, host, *pairs, "--"]
        self.variables = {"PATH": os.environ["PATH"]} | image_variables() | variables
        super().__init__(os.environ["WARREN_BIN"], self.variables, log, launcher)

    def ctl(self, *arguments: str) -> str:
        """As `docker exec`, with the container's variables and files and nothing else."""
        program = str(Path(os.environ["WARREN_BIN"]).with_name("warrenctl").resolve())
        enter = ["nsenter", f"--target={self.child.pid}", "--user", "--mount", "--preserve-credentials"]
        done = subprocess.run(
            [*enter, program, *arguments], env=self.variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout
