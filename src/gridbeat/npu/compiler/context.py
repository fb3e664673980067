"""What lowering one operation needs to know."""

from collections.abc import Mapping
from dataclasses import dataclass

from gridbeat.npu.compiler.job import Home
from gridbeat.npu.compiler.options import Options
from gridbeat.npu.graph import Tensor
from gridbeat.npu.machine.geometry import Geometry


@dataclass(frozen=True)
class Context:
    geometry: Geometry
    options: Options
    homes: Mapping[str, Home]
    room: int
    """The longest stretch of the buffer that no tensor takes during the operation, in words."""

    def home(self, tensor: Tensor) -> Home:
        return self.homes[tensor.name]
