"""The small chips that are measured. Between them, each amount in a bill varies apart from the others in its block.

Memories cost nothing to map, so some are deep: the paths that start at them are then the longest in their blocks.
"""

from typing import NamedTuple

from gridbeat.chip import Chip, load_chip


class Probe(NamedTuple):
    chip: Chip
    exercised: bool
    """Its Verilog is built and run too, which takes as long again."""


def _probes(keys: str, *rows: tuple[object, ...]) -> list[Probe]:
    """A technology with no delays never warns of the clock."""
    chips = [dict(zip(keys.split(), values, strict=True)) | {"technology": "rough45"} for _, *values in rows]
    return [Probe(load_chip("edge", chip), bool(row[0])) for chip, row in zip(chips, rows, strict=True)]


def npu_probes() -> list[Probe]:
    keys = """npu.processors npu.rows npu.cols npu.activation_lanes npu.chains npu.wide memory.port_bytes
        memory.dram_bytes memory.row_kib memory.column_kib memory.accumulator_kib memory.buffer_kib"""
    return _probes(
        keys,
        (True, 2, 9, 4, 1, True, True, 4, 4, 1, 1, 2, 128),
        (True, 1, 12, 8, 2, True, True, 16, 16, 16, 8, 16, 4096),
        (True, 4, 4, 2, 1, True, False, 8, 32, 8, 8, 8, 1024),
        (True, 1, 3, 16, 3, False, False, 16, 8, 8, 8, 8, 256),
        (False, 9, 2, 1, 1, True, False, 2, 2, 1, 1, 1, 64),
    )


def spiking_probes() -> list[Probe]:
    names = """cores neurons_per_core synapses_per_core sources_per_core spans_per_core fanout_per_core inputs
        input_fanout max_delay fifo_depth router_lanes weight_bits state_bits decay_bits"""
    return _probes(
        " ".join(f"spiking.{name}" for name in names.split()),
        (True, 4, 32, 2048, 512, 256, 512, 128, 1024, 15, 4, 1, 8, 24, 16),
        (True, 2, 1024, 262144, 32768, 4096, 32768, 65536, 262144, 31, 16, 2, 8, 32, 12),
        (True, 6, 64, 8192, 1024, 512, 1024, 1024, 4096, 3, 8, 4, 6, 16, 8),
        (False, 12, 256, 65536, 4096, 1024, 4096, 4096, 16384, 7, 2, 8, 8, 20, 20),
        (False, 1, 128, 512, 128, 32, 128, 512, 512, 1, 32, 1, 4, 28, 24),
        (False, 24, 32, 1024, 256, 64, 256, 256, 1024, 3, 8, 2, 6, 18, 10),
    )
