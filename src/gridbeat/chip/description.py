"""The whole description of a chip."""

from typing import Literal

from pydantic import Field

from gridbeat.chip.costs import Area, Energy
from gridbeat.chip.npu import Memory, Npu
from gridbeat.chip.section import Section
from gridbeat.chip.spiking import Spiking


class Chip(Section):
    """Every parameter of the NPU and the spiking chip. The compilers, simulators and circuits all read this."""

    format: Literal[1] = Field(1, description="the version of this file's format")
    clock_mhz: float = Field(1000.0, ge=0.001, le=100_000, description="turns cycles into time")
    npu: Npu = Npu()
    memory: Memory = Memory()
    spiking: Spiking = Spiking()
    energy: Energy = Energy()
    area: Area = Area()
