"""A compiled chip segment: all that the simulator and the circuit see."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gridbeat.errors import FitError
from gridbeat.npu import machine
from gridbeat.npu.graph import Array
from gridbeat.npu.layout import Layout
from gridbeat.npu.machine.geometry import Geometry

MAX_DRAM_BYTES = 1 << 31


@dataclass(frozen=True)
class Region:
    """A range of DRAM, in words. `content` gives the bytes of one that the program does not write."""

    name: str
    address: int
    words: int
    content: Callable[[], Array] | None = None


@dataclass(frozen=True)
class Placed:
    """An input or output in DRAM."""

    address: int
    layout: Layout
    scale: float = 1.0
    zero_point: int = 0
    """What its codes stand for. The chip needs neither, but a driver does."""


@dataclass(frozen=True, eq=False)
class Binary:
    geometry: Geometry
    instructions: tuple[machine.Instruction, ...]
    layer_of: tuple[int, ...]
    """For each instruction, the index of its layer."""
    layer_names: tuple[str, ...]
    regions: tuple[Region, ...]
    inputs: dict[str, Placed]
    outputs: dict[str, Placed]
    """Both by tensor name."""
    dram_bytes: int
    """No transfer reaches past this."""

    @cached_property
    def image(self) -> NDArray[np.uint8]:
        """DRAM at the start, without the inputs: the instructions at address 0, then weights. Do not write to it."""
        if self.dram_bytes > MAX_DRAM_BYTES:
            raise FitError(f"the program needs {self.dram_bytes >> 20} MiB of DRAM, past the limit of 2048")
        dram = np.zeros(self.dram_bytes, np.uint8)
        for region in self.regions:
            if region.content is not None:
                content = region.content().reshape(-1).view(np.uint8)
                start = region.address * self.geometry.word_bytes
                dram[start : start + content.size] = content
        return dram

    def window(self, dram: NDArray[np.uint8], placed: Placed) -> NDArray[np.int8]:
        """The bytes of `dram` that hold a tensor, with its unused channels and padding, whose values mean nothing."""
        start = placed.address * self.geometry.word_bytes
        return dram[start : start + placed.layout.words * self.geometry.word_bytes].view(np.int8)

    def write_inputs(self, dram: NDArray[np.uint8], tensors: dict[str, Array]) -> None:
        for name, placed in self.inputs.items():
            placed.layout.pack(tensors[name], self.window(dram, placed))

    def read_outputs(self, dram: NDArray[np.uint8]) -> dict[str, Array]:
        return {name: placed.layout.unpack(self.window(dram, placed)) for name, placed in self.outputs.items()}
