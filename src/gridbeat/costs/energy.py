"""Estimates of energy and area: counted events and parts, times the costs in the chip file."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from gridbeat.chip import Chip
from gridbeat.chip.costs import REFERENCE_KIB
from gridbeat.chip.npu import (
    ADDEND_ENTRIES,
    FLOAT_COPIES,
    FLOAT_ENTRIES,
    TABLE_COUNT,
    TABLE_ENTRIES,
    is_wide,
    slot_tiles,
    word_bytes,
)
from gridbeat.report import Report

Prices = dict[str, tuple[str, float]]
"""For each event, the part of the chip that it is charged to and its picojoules."""

SUM_BYTES = 4
TABLE_KIB = TABLE_COUNT * TABLE_ENTRIES / 1024
FLOAT_KIB = 4 * FLOAT_ENTRIES / 1024


def priced(report: Report) -> Report:
    """The report with its estimates. A backend that counts no cycles counts no events, and gets no energy."""
    chip, spiking = report.chip, report.spiking is not None
    area = _spiking_area(chip) if spiking else _npu_area(chip)
    update: dict[str, object] = {
        "area_mm2": area_mm2(chip, spiking=spiking),
        "area_by_part_mm2": {part: um2 / 1e6 for part, um2 in area.items()},
    }
    if report.cycles is not None:
        prices = _spiking_prices(chip) if spiking else _npu_prices(chip)
        parts = _microjoules(report.events, prices)
        layers = [
            layer.model_copy(update={"energy_uj": sum(_microjoules(layer.events, prices).values(), 0.0)})
            for layer in report.layers
        ]
        update |= {"energy_uj": sum(parts.values(), 0.0), "energy_by_part_uj": parts, "layers": layers}
    return report.model_copy(update=update)


def area_mm2(chip: Chip, *, spiking: bool) -> float:
    return sum((_spiking_area(chip) if spiking else _npu_area(chip)).values()) / 1e6


def _microjoules(events: Mapping[str, int], prices: Prices) -> dict[str, float]:
    parts: dict[str, float] = defaultdict(float)
    for event, count in events.items():
        part, picojoules = prices[event]
        parts[part] += count * picojoules / 1e6
    return dict(parts)


def _size_factor(chip: Chip, kib: float) -> float:
    return (kib / REFERENCE_KIB) ** chip.energy.size_exponent


def _addend_kib(chip: Chip) -> float:
    """In each column."""
    return ADDEND_ENTRIES * slot_tiles(chip.npu, chip.memory) / 1024


def _npu_prices(chip: Chip) -> Prices:
    cost, memory = chip.energy, chip.memory
    row = "row_memories", cost.row_byte_pj * _size_factor(chip, memory.row_kib)
    column = "column_memories", cost.column_byte_pj * _size_factor(chip, memory.column_kib)
    accumulator = "accumulators", SUM_BYTES * cost.accumulator_byte_pj * _size_factor(chip, memory.accumulator_kib)
    buffer = "buffer", word_bytes(chip.npu, memory) * cost.buffer_byte_pj * _size_factor(chip, memory.buffer_kib)
    # A column's settings take about as much room as its tables.
    small = "column_memories", cost.column_byte_pj * _size_factor(chip, TABLE_KIB)
    addend = "column_memories", cost.column_byte_pj * _size_factor(chip, _addend_kib(chip))
    float_byte = cost.column_byte_pj * _size_factor(chip, FLOAT_KIB)
    return {
        "macs": ("multiply_adds", cost.mac_pj),
        "link_hops": ("links", cost.link_hop_pj),
        "row_read_bytes": row,
        "row_write_bytes": row,
        "column_read_bytes": column,
        "column_write_bytes": column,
        "transposed_bytes": ("column_memories", 2 * cost.link_hop_pj),  # into a register, and out of it
        "setting_read_bytes": small,
        "setting_write_bytes": small,
        "table_read_bytes": small,
        "table_write_bytes": small,
        "addend_read_bytes": addend,
        "addend_write_bytes": addend,
        "accumulator_reads": accumulator,
        "accumulator_writes": accumulator,
        "buffer_read_words": buffer,
        "buffer_write_words": buffer,
        "dram_read_bytes": ("dram", cost.dram_byte_pj),
        "dram_write_bytes": ("dram", cost.dram_byte_pj),
        "requantisations": ("vector_unit", cost.requantisation_pj),
        "vector_operations": ("vector_unit", cost.vector_operation_pj),
        "activation_linear": ("activation_unit", cost.activation_linear_pj),
        "activation_exponential": ("activation_unit", cost.activation_exponential_pj),
        "activation_fraction": ("activation_unit", cost.activation_fraction_pj),
        "unpacked_weights": ("column_memories", cost.unpacking_pj),
        "float_terms": ("float_units", cost.float_term_pj),
        "float_functions": ("float_units", cost.float_function_pj),
        "float_read_bytes": ("float_memories", float_byte),
        "float_write_bytes": ("float_memories", FLOAT_COPIES * float_byte),
        "instructions": ("control", cost.instruction_pj),
        "processor_cycles": ("powered_processors", cost.pe_cycle_pj * chip.npu.rows * chip.npu.cols),
    }


def _npu_area(chip: Chip) -> dict[str, float]:
    cost, npu, memory = chip.area, chip.npu, chip.memory
    rows, columns = npu.processors * npu.rows, npu.processors * npu.cols
    port_bytes = npu.processors * word_bytes(npu, memory)
    wide_columns = columns * is_wide(npu, memory)

    def sram(kib: float) -> float:
        return cost.memory_um2 + kib * cost.sram_kib_um2

    return {
        "arrays": rows * npu.cols * (cost.pe_um2 + npu.chains * cost.chain_um2),
        "row_memories": rows * sram(memory.row_kib),
        "column_memories": columns * sram(memory.column_kib) + wide_columns * cost.unpacker_um2,
        "tables": columns * sram(TABLE_KIB),
        "addends": npu.processors * sram(npu.cols * _addend_kib(chip)),
        "transposing_registers": columns * slot_tiles(npu, memory) * npu.cols * cost.register_byte_um2,
        "accumulators": columns * sram(memory.accumulator_kib),
        "buffer": sram(memory.buffer_kib),
        "ports": port_bytes * cost.port_byte_um2 + memory.dram_bytes * cost.dram_byte_um2,
        "vector_unit": columns * cost.column_um2,
        "activation_unit": npu.processors * npu.activation_lanes * cost.activation_lane_um2,
        "float_units": wide_columns * cost.float_unit_um2,
        "float_memories": wide_columns * 2 * FLOAT_COPIES * sram(FLOAT_KIB),
        "control": cost.control_um2 + sram(memory.program_kib),
    }


@dataclass(frozen=True)
class _CoreBytes:
    """The entries of a spiking core's tables."""

    synapse: float
    neuron: float
    """Parameters and state."""
    sums: float
    """A neuron's input, for each step of delay."""
    source: float
    span: float
    """Also a source's entry that names its spans."""
    fanout: float = 3
    address: float = 1.5 / 8
    """Tells whether the core listens to a neuron or input."""


def _core_bytes(chip: Chip) -> _CoreBytes:
    core = chip.spiking
    return _CoreBytes(
        synapse=(core.weight_bits + (core.neurons_per_core - 1).bit_length() + core.max_delay.bit_length()) / 8,
        neuron=(7 * core.state_bits + 2 * core.decay_bits + 68) / 8,
        sums=SUM_BYTES * (core.max_delay + 1),
        source=2 * core.synapses_per_core.bit_length() / 8,
        span=(2 * core.spans_per_core.bit_length() + core.neurons_per_core.bit_length()) / 8,
    )


def _spiking_prices(chip: Chip) -> Prices:
    cost, core, size = chip.energy, chip.spiking, _core_bytes(chip)

    def access(entry: float, entries: float) -> float:
        return entry * cost.core_byte_pj * _size_factor(chip, entry * entries / 1024)

    input_sum = 2 * access(SUM_BYTES, core.neurons_per_core * (core.max_delay + 1))  # read and written back
    neuron = access(size.neuron, core.neurons_per_core) * (1 + 2 * core.state_bits / 8 / size.neuron)
    look_ups = access(size.fanout, core.fanout_per_core) + access(size.source + size.span, core.sources_per_core)
    synapse = access(size.synapse, core.synapses_per_core)
    return {
        "synaptic_events": ("synapses", cost.synaptic_event_pj + synapse + input_sum),
        "synaptic_multiplies": ("synapses", cost.mac_pj),
        "span_reads": ("synapses", access(size.span, core.spans_per_core)),
        "neuron_updates": ("neurons", cost.neuron_update_pj + neuron + input_sum),
        "local_packets": ("local_packets", cost.local_packet_pj + look_ups),
        "router_packets": ("routed_packets", cost.routed_packet_pj + look_ups),
        "core_cycles": ("powered_cores", cost.core_cycle_pj),
    }


def _spiking_area(chip: Chip) -> dict[str, float]:
    cost, core, size = chip.area, chip.spiking, _core_bytes(chip)

    def in_every_core(*memories: float) -> float:
        return core.cores * sum(cost.memory_um2 + each / 1024 * cost.sram_kib_um2 for each in memories)

    addresses = core.cores * core.neurons_per_core + core.inputs
    lanes = min(core.router_lanes, core.cores)
    lane_entries = min(core.input_fanout, core.inputs * -(-core.cores // lanes))
    lane_bytes = (
        core.inputs * core.input_fanout.bit_length() + (core.inputs + lane_entries) * core.cores.bit_length()
    ) / 8
    return {
        "synapses": in_every_core(core.synapses_per_core * size.synapse),
        "neurons": in_every_core(core.neurons_per_core * size.neuron, core.neurons_per_core * size.sums),
        "routing_tables": in_every_core(
            core.sources_per_core * (size.source + size.span),
            core.spans_per_core * size.span,
            core.fanout_per_core * size.fanout,
            addresses * size.address,
        ),
        "host_port": lanes * (2 * cost.memory_um2 + lane_bytes / 1024 * cost.sram_kib_um2),
        "core_logic": core.cores * cost.core_um2,
        "fifos": core.cores * 2 * core.fifo_depth * cost.fifo_packet_um2,
        "router": core.cores * core.router_lanes * cost.router_crossing_um2,
    }
