"""What a system is made of."""

from typing import Literal, NamedTuple

from pydantic import BaseModel

TOP = "gridbeat_soc"
ROM_FILE = f"{TOP}_rom.init"
CLOCK_MHZ = 50
BAUD = 115_200
SIMULATED_BYTES = 32 << 20
"""Of the ROM and of the SDRAM, where there is no board."""


class Board(NamedTuple):
    platform: str
    """Its module in `litex_boards.platforms`."""
    device: str
    """A key of `toolchain.synthesis.DEVICES`."""
    part: tuple[str, ...]
    """nextpnr's flags for its FPGA."""
    loader: str
    """The command that loads a bitstream, without the file."""
    memory_bytes: int
    """Of the ROM and of the main memory, which are both block RAM."""


_ECPIX5 = Board(
    platform="lambdaconcept_ecpix5",
    device="85k",
    part=("--um5g-85k", "--package", "CABGA554", "--speed", "8"),
    loader="openFPGALoader -b ecpix5",
    memory_bytes=64 << 10,
)
BOARDS = {
    "ecpix5": _ECPIX5,
    "ecpix5_r03": _ECPIX5._replace(loader="openFPGALoader -b ecpix5_r03"),  # that revision has another USB chip
}


class Plan(BaseModel, frozen=True):
    unit: Literal["npu", "spiking"]
    beat_bytes: int = 4
    """Of the NPU's DRAM port."""
    board: str | None = None

    @property
    def memory_bytes(self) -> int:
        """Of the ROM, and of the main memory."""
        return BOARDS[self.board].memory_bytes if self.board else SIMULATED_BYTES
