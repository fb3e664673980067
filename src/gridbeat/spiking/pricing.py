"""The spiking chip's bill: how many of each part its circuit has, and what each event uses."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gridbeat.chip import Chip
from gridbeat.chip.costs import MOST_WORDS_IN_FLIP_FLOPS
from gridbeat.chip.spiking import Spiking
from gridbeat.costs import CYCLES, IDLE_CYCLES, Bill, Charge, Memories, Part, size_factor
from gridbeat.spiking.formats import CODE_BITS, SUM_BITS, Format, Formats, Table

CORE_CYCLES = "core_cycles"
SUM_BYTES = SUM_BITS // 8
ROUTING_TABLES = Table.FANOUT, Table.DIRECTORY, Table.SOURCES, Table.ORIGINS, Table.SPANS
FEW_CORES = 4
"""Up to so many, the router's longest path is a core's request, which does not grow with them."""


def bill_of(chip: Chip) -> Bill:
    core, formats = chip.spiking, Formats(chip.spiking)
    paths = {
        "core": {
            "core_ps": 1.0,
            "core_level_ps": math.log2(core.state_bits),
            "synapse_level_ps": math.log2(core.synapses_per_core),
        },
        "router": {
            "router_ps": 1.0,
            "router_level_ps": math.log2(max(core.cores, FEW_CORES) + 1),
            "lane_level_ps": math.log2(formats.lanes),
        },
    }
    reads = {
        "after_neuron_ps": core.neurons_per_core,
        "after_sum_ps": _sum_words(formats),
        "after_synapse_ps": core.synapses_per_core,
        "after_route_ps": max(formats.core[table].depth for table in ROUTING_TABLES),
    }
    return Bill(
        parts=_parts(formats),
        memories=_memories(core),
        logic_charges=[*_event_charges(core), *_cycle_charges(chip, formats)],
        memory_charges=list(_memory_charges(chip)),
        units=core.cores,
        unit_cycles=CORE_CYCLES,
        paths=paths,
        reads={cost: words for cost, words in reads.items() if words > MOST_WORDS_IN_FLIP_FLOPS},
    )


def _bits(form: Format) -> int:
    return sum(field.bits for field in form.fields.values())


def _sum_words(formats: Formats) -> int:
    return 1 << formats.slot.bits + formats.delay.bits


def _short(tables: Iterable[tuple[int, int]]) -> int:
    """The bits of those (words, bits) that are built of flip-flops."""
    return sum(max(words, 2) * bits for words, bits in tables if words <= MOST_WORDS_IN_FLIP_FLOPS)


def _stored_bits(formats: Formats) -> int:
    """In a core: its two FIFOs, and its short tables."""
    core, neurons = formats.chip, formats.chip.neurons_per_core
    tables = [(form.depth, _bits(form)) for form in formats.core.values()]
    queued = _bits(formats.core[Table.RUNS]) + formats.core[Table.RESETS].fields["most_spikes"].bits
    tables += [(neurons, 2 * core.state_bits), (neurons, queued), (_sum_words(formats), SUM_BITS)]
    return _short(tables + 2 * [(core.fifo_depth, _bits(formats.packet))])


def _host_bits(formats: Formats) -> int:
    """The same in the host port, which has a FIFO for each lane and one more."""
    lane = _short((form.depth, _bits(form)) for form in formats.lane.values())
    fifos = (formats.input_lanes + 1) * _short([(formats.chip.fifo_depth, _bits(formats.packet))])
    return fifos + formats.input_lanes * lane + _short((form.depth, _bits(form)) for form in formats.host.values())


def _parts(formats: Formats) -> list[Part]:
    core, cores = formats.chip, formats.chip.cores
    products = 2 * core.state_bits * (core.decay_bits + 1) + core.weight_bits * CODE_BITS
    return [
        Part("core_logic", "core_um2", cores),
        Part("core_logic", "state_bit_um2", cores * core.state_bits),
        Part("core_logic", "multiplier_bit_um2", cores * products),
        Part("core_logic", "address_bit_um2", cores * sum(_bits(formats.core[table]) for table in ROUTING_TABLES)),
        Part("fifos", "stored_bit_um2", cores * _stored_bits(formats) + _host_bits(formats)),
        Part("fifos", "fifo_packet_um2", cores * 2 * core.fifo_depth),
        Part("router", "router_crossing_um2", cores * formats.lanes),
        Part("router", "lane_um2", formats.lanes),
        Part("host_port", "host_um2", 1),
    ]


def _event_charges(core: Spiking) -> list[Charge]:
    return [
        Charge("synaptic_events", "synapses", "synaptic_event_pj"),
        Charge("synaptic_multiplies", "synapses", "mac_pj"),
        Charge("synaptic_multiplies", "synapses", "model_mac_pj"),
        Charge("neuron_updates", "neurons", "neuron_update_pj"),
        Charge("neuron_updates", "neurons", "neuron_bit_pj", core.state_bits),
        Charge("local_packets", "local_packets", "local_packet_pj"),
        Charge("router_packets", "routed_packets", "routed_packet_pj"),
    ]


def _cycle_charges(chip: Chip, formats: Formats) -> Iterator[Charge]:
    """The clock, and all else that no event counts."""
    in_a_core = {
        "core_cycle_pj": 1,
        "state_bit_cycle_pj": chip.spiking.state_bits,
        "stored_bit_cycle_pj": _stored_bits(formats),
    }
    for cost, count in in_a_core.items():
        yield Charge(CORE_CYCLES, "powered_cores", cost, count)
        yield Charge(IDLE_CYCLES, "idle_cores", cost, count * chip.energy.idle_core_share)
    yield Charge(CYCLES, "shared_clock", "lane_cycle_pj", formats.lanes)
    yield Charge(CYCLES, "shared_clock", "host_bit_cycle_pj", _host_bits(formats))
    yield Charge(CYCLES, "shared_clock", "host_cycle_pj")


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


def _core_bytes(core: Spiking) -> _CoreBytes:
    return _CoreBytes(
        synapse=(core.weight_bits + (core.neurons_per_core - 1).bit_length() + core.max_delay.bit_length()) / 8,
        neuron=(7 * core.state_bits + 2 * core.decay_bits + 68) / 8,
        sums=SUM_BYTES * (core.max_delay + 1),
        source=2 * core.synapses_per_core.bit_length() / 8,
        span=(2 * core.spans_per_core.bit_length() + core.neurons_per_core.bit_length()) / 8,
    )


def _memory_charges(chip: Chip) -> Iterator[Charge]:
    core, size = chip.spiking, _core_bytes(chip.spiking)

    def access(entry: float, entries: float) -> float:
        return entry * size_factor(chip, entry * entries / 1024)

    input_sum = 2 * access(SUM_BYTES, core.neurons_per_core * (core.max_delay + 1))  # read and written back
    neuron = access(size.neuron, core.neurons_per_core) * (1 + 2 * core.state_bits / 8 / size.neuron)
    look_ups = access(size.fanout, core.fanout_per_core) + access(size.source + size.span, core.sources_per_core)
    for event, heading, amount in (
        ("synaptic_events", "synapses", access(size.synapse, core.synapses_per_core) + input_sum),
        ("span_reads", "synapses", access(size.span, core.spans_per_core)),
        ("neuron_updates", "neurons", neuron + input_sum),
        ("local_packets", "local_packets", look_ups),
        ("router_packets", "routed_packets", look_ups),
    ):
        yield Charge(event, heading, "core_byte_pj", amount)


def _memories(core: Spiking) -> list[Memories]:
    size, addresses = _core_bytes(core), core.cores * core.neurons_per_core + core.inputs
    in_a_core = {
        "synapses": [core.synapses_per_core * size.synapse],
        "neurons": [core.neurons_per_core * size.neuron, core.neurons_per_core * size.sums],
        "routing_tables": [
            core.sources_per_core * (size.source + size.span),
            core.spans_per_core * size.span,
            core.fanout_per_core * size.fanout,
            addresses * size.address,
        ],
    }
    lanes = min(core.router_lanes, core.cores)
    lane_entries = min(core.input_fanout, core.inputs * -(-core.cores // lanes))
    lane_bits = core.inputs * core.input_fanout.bit_length() + (core.inputs + lane_entries) * core.cores.bit_length()
    return [
        *(Memories(heading, core.cores, each / 1024) for heading, sizes in in_a_core.items() for each in sizes),
        Memories("host_port", 2 * lanes, lane_bits / 2 / 8 / 1024),
    ]
