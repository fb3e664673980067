"""Every port of a design in every cycle of a run under Verilator, as `bench.h` writes them."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gridbeat.toolchain.programs import environment


class PortLog:
    """A line of `NAME:BITS:BYTES` for the ports, then their bytes before each rising edge."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            header = file.readline()
        self._places, width = {}, 0
        for name, bits, size in (word.split(":") for word in header.decode().split()):
            self._places[name] = 8 * width + np.arange(int(bits))
            width += int(size)
        self._rows = np.memmap(path, np.uint8, "r", len(header)).reshape(-1, width)
        self.cycles = len(self._rows)

    def bits(self, ports: Iterable[str], cycles: slice) -> NDArray[np.uint8]:
        """A row for each cycle, with the ports side by side, each from its lowest bit."""
        places = np.concatenate([self._places[name] for name in ports])
        return np.unpackbits(self._rows[cycles], axis=1, bitorder="little").take(places, axis=1)


@contextmanager
def logging_ports() -> Iterator["PortLogs"]:
    """Every harness that this thread runs within the block leaves a log."""
    with tempfile.TemporaryDirectory(prefix="gridbeat-") as folder, environment(GRIDBEAT_PORT_LOGS=folder):
        yield PortLogs(Path(folder))


class PortLogs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self) -> list[PortLog]:
        return [PortLog(path) for path in sorted(self._folder.iterdir(), key=lambda path: int(path.name))]
