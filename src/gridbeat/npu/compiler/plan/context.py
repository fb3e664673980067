"""What planning one operation needs to know."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gridbeat.errors import FitError
from gridbeat.npu.compiler.nest import Expression
from gridbeat.npu.compiler.options import Options
from gridbeat.npu.compiler.plan.layouts import Layout
from gridbeat.npu.graph import Array, Tensor
from gridbeat.npu.machine.geometry import Geometry


class Band(NamedTuple):
    """The operation's input is some rows of an image of `height`, from row `top` on, which may lie outside it."""

    top: Expression
    height: int


@dataclass(frozen=True)
class Context:
    geometry: Geometry
    options: Options
    layer: int
    layouts: Mapping[str, Layout]
    """Of the inputs."""
    target: Layout
    room: int
    """Words of the buffer that its constants and streams may take."""
    table: Callable[[], Array] | None = None
    """A function that the stores apply last."""
    band: Band | None = None
    slices: int = 1
    """In how many parts the weights should arrive. With 0 they must stay together."""
    block: int = 1
    """Pixels of the input that share a slot."""

    def layout(self, tensor: Tensor) -> Layout:
        return self.layouts[tensor.name]


def no_room() -> FitError:
    return FitError(
        "not even its smallest tile fits; raise memory.buffer_kib, or row_kib, column_kib and accumulator_kib"
    )
