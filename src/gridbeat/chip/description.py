"""The whole description of a chip."""

from typing import Any, Literal

from pydantic import Field, model_validator

from gridbeat.chip.costs import Area, Energy
from gridbeat.chip.npu import Memory, Npu
from gridbeat.chip.section import Section
from gridbeat.chip.spiking import Spiking

_TABLES = {"npu", "memory", "spiking", "energy", "area"}


class Chip(Section):
    """Every parameter of the NPU and the spiking chip. The compilers, simulators and circuits all read this."""

    format: Literal[1] = Field(1, description="the version of this file's format")
    clock_mhz: float = Field(1000.0, ge=0.001, le=100_000, description="turns cycles into time")
    npu: Npu = Npu()
    memory: Memory = Memory()
    spiking: Spiking = Spiking()
    energy: Energy = Energy()
    area: Area = Area()

    @model_validator(mode="before")
    @classmethod
    def _keep_stored_hardware(cls, given: Any) -> Any:
        """gridbeat writes every key. So a whole description with no `npu.wide` is of a chip that has none of that."""
        npu = given.get("npu") if isinstance(given, dict) and given.keys() >= _TABLES else None
        if isinstance(npu, dict) and Npu.model_fields.keys() - npu.keys() == {"wide"}:
            return given | {"npu": npu | {"wide": False}}
        return given
