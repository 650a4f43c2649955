"""Runs a page of the docs: its `sh` blocks in one shell, each against the `text` block that follows it."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[3] / "docs"
END_OF_STEP = "-- end of step --"
STEP = re.compile(r"^```sh\n(.*?)^```\n(?:```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


def run_page(name: str, directory: Path, settings: dict[str, str]) -> None:
    """In what a step should print, `…` stands for any text within a line."""
    steps = STEP.findall((DOCS / name).read_text())
    script = "".join(f"{commands}echo '{END_OF_STEP}'\n" for commands, _ in steps)
    programs = [Path(os.environ["WARREN_BIN"]).resolve().parent, Path(sys.executable).parent]
    settings = {"PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]])} | settings
    command = ["bash", "-euo", "pipefail", "-c", script]
    result = subprocess.run(command, cwd=directory, env=settings, capture_output=True, text=True)
    printed = result.stdout.split(END_OF_STEP + "\n")
    assert result.returncode == 0, f"{steps[len(printed) - 1][0]}\n{printed[-1]}\n{result.stderr}"
    for (commands, expected), seen in zip(steps, printed[:-1], strict=True):
        pattern = ".*".join(map(re.escape, re.split(" ?… ?", expected)))
        assert re.fullmatch(pattern, seen), f"{commands}\nprinted:\n{seen}\ninstead of:\n{expected}"
