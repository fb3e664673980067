"""A compiled chip segment: all that the simulator and the circuit see."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridbeat.errors import FitError
from gridbeat.npu import machine
from gridbeat.npu.graph import Array
from gridbeat.npu.graph.arithmetic import ELEMENT
from gridbeat.npu.machine.geometry import Geometry

MAX_DRAM_BYTES = 1 << 31


def encoded(instructions: Iterable[machine.Instruction]) -> NDArray[np.uint8]:
    return np.frombuffer(machine.encode(instructions), np.uint8)


@dataclass(frozen=True)
class DramRange:
    """A range of DRAM, in bytes. `content` gives the bytes of one that the program does not write."""

    name: str
    address: int
    size: int
    content: Callable[[], Array] | None = None


@dataclass(frozen=True)
class Placed:
    """An input or output in DRAM: a dense array, channels last."""

    address: int
    shape: tuple[int, int, int, int]
    scale: float = 1.0
    zero_point: int = 0
    """What its codes stand for. The chip needs neither, but a driver does."""
    dtype: np.dtype[Any] = ELEMENT.dtype

    @property
    def size(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def values(self, dram: NDArray[np.uint8]) -> Array:
        """The tensor as a view of `dram`."""
        return dram[self.address : self.address + self.size].view(self.dtype).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Binary:
    geometry: Geometry
    instructions: tuple[machine.Instruction, ...]
    layer_of: tuple[int, ...]
    """For each instruction, the index of the layer that it works for."""
    layer_names: tuple[str, ...]
    ranges: tuple[DramRange, ...]
    inputs: dict[str, Placed]
    outputs: dict[str, Placed]
    """Both by tensor name."""
    dram_bytes: int
    """No transfer reaches past this."""
    takes_turns: bool = False
    """Its layers never overlap: a `Wait` for every engine ends each."""

    @cached_property
    def image(self) -> NDArray[np.uint8]:
        """DRAM at the start, without the inputs: the instructions at address 0, then weights. Do not write to it."""
        if self.dram_bytes > MAX_DRAM_BYTES:
            raise FitError(f"the program needs {self.dram_bytes >> 20} MiB of DRAM, past the limit of 2048")
        dram = np.zeros(self.dram_bytes, np.uint8)
        for each in self.ranges:
            if each.content is not None:
                content = each.content().reshape(-1).view(np.uint8)
                dram[each.address : each.address + content.size] = content
        return dram

    def write_inputs(self, dram: NDArray[np.uint8], tensors: dict[str, Array]) -> None:
        for name, placed in self.inputs.items():
            placed.values(dram)[...] = tensors[name].reshape(placed.shape)

    def read_outputs(self, dram: NDArray[np.uint8]) -> dict[str, Array]:
        return {name: placed.values(dram).copy() for name, placed in self.outputs.items()}
