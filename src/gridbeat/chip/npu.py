"""The `[npu]` and `[memory]` tables."""

from pydantic import Field

from gridbeat.chip.section import PowerOfTwo, Section


class Npu(Section):
    """The systolic processors."""

    processors: int = Field(4, ge=1, le=256, description="systolic arrays")
    rows: int = Field(16, ge=1, le=512, description="rows of PEs in each array: output pixels at a time")
    cols: int = Field(16, ge=1, le=512, description="columns of PEs in each array: filters at a time")
    activation_lanes: int = Field(2, ge=1, le=512, description="activation units in each processor")
    chains: bool = Field(True, description="false builds the arrays without the depthwise chain mode")
    wide: bool = Field(True, description="builds the hardware for 16-bit activations, 4-bit weights and norms")


class Memory(Section):
    """The NPU's memories and ports."""

    row_kib: int = Field(8, ge=1, le=64, description="the memory of each row")
    column_kib: int = Field(8, ge=1, le=64, description="the memory of each column")
    accumulator_kib: PowerOfTwo = Field(8, le=64, description="32-bit sums at the near end of each column")
    buffer_kib: int = Field(4096, ge=1, le=1 << 20, description="the shared buffer on the chip")
    program_kib: PowerOfTwo = Field(128, ge=32, le=4096, description="the control processor's instruction memory")
    port_bytes: PowerOfTwo = Field(16, le=512, description="buffer bytes a cycle, each way, for each processor")
    dram_bytes: PowerOfTwo = Field(16, le=128, description="DRAM bytes a cycle, reads and writes together")
    dram_latency: int = Field(40, ge=1, le=4096, description="cycles from a DRAM request to its answer")


MAX_TILES_PER_SLOT = 8
TABLE_COUNT = 2
TABLE_ENTRIES = 256
"""Each column has `TABLE_COUNT` tables, with a byte for each value of an element."""
ADDEND_ENTRIES = 256
"""In each column, with a byte for each tile of a slot."""
FLOAT_ENTRIES = 512
"""In each of a float unit's two memories, its inbox and its scratch."""
FLOAT_COPIES = 3
"""Of each of those, so that a step can take all its three values from either."""


def word_bytes(npu: Npu, memory: Memory) -> int:
    """The width that the ports are built with. One past what an array can take would only leave the buffer emptier."""
    useful = min(npu.rows + npu.cols, MAX_TILES_PER_SLOT * npu.cols)
    return min(memory.port_bytes, 1 << (useful - 1).bit_length())


def slot_tiles(npu: Npu, memory: Memory) -> int:
    """How many tiles of `cols` channels lie side by side in a word: a power of two, and at least 1."""
    return 1 << max(word_bytes(npu, memory) // npu.cols, 1).bit_length() - 1


def is_wide(npu: Npu, memory: Memory) -> bool:
    """Whether that hardware is built. It needs a row for each digit, a slot that holds a float, and whole entries."""
    return npu.wide and npu.rows >= 2 and npu.cols >= 4 and npu.cols % slot_tiles(npu, memory) == 0


PRESETS: dict[str, dict[str, object]] = {
    "tiny": {
        "npu.processors": 2,
        "npu.rows": 10,
        "npu.cols": 4,
        "npu.activation_lanes": 1,
        "npu.wide": False,
        "memory.row_kib": 1,
        "memory.column_kib": 1,
        "memory.accumulator_kib": 2,
        "memory.buffer_kib": 128,
        "memory.program_kib": 32,
        "memory.port_bytes": 4,
        "memory.dram_bytes": 4,
        "memory.dram_latency": 8,
    },
    "server": {
        "npu.processors": 16,
        "npu.rows": 32,
        "npu.cols": 32,
        "npu.activation_lanes": 8,
        "memory.buffer_kib": 32768,
        "memory.program_kib": 256,
        "memory.port_bytes": 64,
        "memory.dram_bytes": 128,
    },
}
PRESETS["fpga"] = PRESETS["tiny"] | {"npu.processors": 1, "npu.rows": 4, "memory.buffer_kib": 32}
