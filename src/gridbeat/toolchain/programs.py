"""Finding and running outside programs."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gridbeat.errors import ToolError

PACKAGES = {
    "verilator": ("verilator", "verilator"),
    "iverilog": ("iverilog", "icarus-verilog"),
    "vvp": ("iverilog", "icarus-verilog"),
    "make": ("make g++", "make"),
    "c++": ("g++", "gcc"),
}
"""Each program's package in apt and in Homebrew."""
SHOWN_LINES = 12


def find_program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        apt, brew = PACKAGES[name]
        raise ToolError(f"{name} is not installed; install it with `apt install {apt}` or `brew install {brew}`")
    return path


def run_tool(command: Sequence[object], cwd: Path | None = None, *, name: str | None = None) -> str:
    """The standard output of a command that must succeed."""
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        tail = "\n".join((done.stderr.strip() or done.stdout.strip()).splitlines()[-SHOWN_LINES:])
        raise ToolError(f"{name or Path(words[0]).name} failed with status {done.returncode}:\n{tail}")
    return done.stdout
