"""What a system is made of."""

from typing import Literal

from pydantic import BaseModel

TOP = "gridbeat_soc"
ROM_FILE = f"{TOP}_rom.init"
CLOCK_MHZ = 50
MEMORY_BYTES = 32 << 20
"""Of the ROM, and of the SDRAM."""


class Plan(BaseModel, frozen=True):
    unit: Literal["npu", "spiking"]
    beat_bytes: int = 4
    """Of the NPU's DRAM port."""
