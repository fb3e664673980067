"""Finding and running outside programs."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from gridbeat.errors import ToolError

PACKAGES = {
    "verilator": ("verilator", "verilator"),
    "iverilog": ("iverilog", "icarus-verilog"),
    "vvp": ("iverilog", "icarus-verilog"),
    "make": ("make g++", "make"),
    "c++": ("g++", "gcc"),
    "sta": ("opensta", None),
    **{
        f"riscv64-unknown-elf-{tool}": ("gcc-riscv64-unknown-elf", "riscv-software-src/riscv/riscv-gnu-toolchain")
        for tool in ("gcc", "objcopy", "size")
    },
}
"""Each program's package in apt and in Homebrew."""
SHOWN_LINES = 12

_variables: ContextVar[Mapping[str, str] | None] = ContextVar("variables", default=None)


def find_program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        apt, brew = PACKAGES[name]
        otherwise = f"`brew install {brew}`" if brew else "from its source"
        raise ToolError(f"{name} is not installed; install it with `apt install {apt}` or {otherwise}")
    return path


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Sets variables for the tools that this thread runs."""
    token = _variables.set(variables)
    try:
        yield
    finally:
        _variables.reset(token)


def run_tool(command: Sequence[object], cwd: Path | None = None, *, name: str | None = None) -> str:
    """The standard output of a command that must succeed."""
    words = [str(word) for word in command]
    env = {**os.environ, **(_variables.get() or {})}
    done = subprocess.run(
        words, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        tail = "\n".join((done.stderr.strip() or done.stdout.strip()).splitlines()[-SHOWN_LINES:])
        raise ToolError(f"{name or Path(words[0]).name} failed with status {done.returncode}:\n{tail}")
    return done.stdout


def package_version(package: str, extra: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        raise ToolError(f"{package} is not installed; install it with `pip install 'gridbeat[{extra}]'`") from None
