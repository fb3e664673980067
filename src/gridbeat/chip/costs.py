"""The `[energy]` and `[area]` tables. The defaults are rough figures for a 45 nm process."""

from typing import Any

from pydantic import Field

from gridbeat.chip.section import Section

QUOTED = "Horowitz, ISSCC 2014, as commonly quoted"
REFERENCE_KIB = 8
"""The size of memory at which a byte's energy is stated."""


def _cost(default: float, what: str, source: str = "assumption", most: float = 1e9) -> Any:
    return Field(default, ge=0, le=most, description=f"{what} ({source})")


def _memory(which: str) -> Any:
    return _cost(1.25, f"a byte of {which}, at {REFERENCE_KIB} KiB", f"{QUOTED}: 10 pJ for 64 bits from 8 kB")


class Energy(Section):
    """Picojoules for each counted event. They give an estimate, and change no cycle or output."""

    mac_pj: float = _cost(0.3, "a multiply-add", f"{QUOTED}: int8 multiply 0.2, int32 add 0.1")
    link_hop_pj: float = _cost(0.03, "a value passed from one PE to the next")
    row_byte_pj: float = _memory("a row memory")
    column_byte_pj: float = _memory("a column memory")
    accumulator_byte_pj: float = _memory("an accumulator memory")
    buffer_byte_pj: float = _memory("the shared buffer")
    core_byte_pj: float = _memory("a spiking core's memories")
    size_exponent: float = _cost(
        0.475, "a byte's cost grows as its memory's size to this power", f"fitted to {QUOTED}: 100 pJ from 1 MB", 2
    )
    dram_byte_pj: float = _cost(162.5, "a byte to or from DRAM", f"{QUOTED}: the low end of 1.3 to 2.6 nJ for 64 bits")
    requantisation_pj: float = _cost(3.3, "a 32-bit sum scaled to int8", "assumption: 16 int8 multiplies and an add")
    vector_operation_pj: float = _cost(1.0, "one value through the vector unit")
    activation_linear_pj: float = _cost(1.0, "one value through the activation unit's input, scale and output stages")
    activation_exponential_pj: float = _cost(9.0, "one value through its exponential stage")
    activation_fraction_pj: float = _cost(3.0, "one value through its fraction stage")
    unpacking_pj: float = _cost(0.06, "a 4-bit weight times its scale", "assumption: 20/64 of an int8 multiply")
    float_term_pj: float = _cost(4.6, "a float unit's product and join", f"{QUOTED}: float32 multiply 3.7, add 0.9")
    float_function_pj: float = _cost(1.5, "one value through a float unit's table of functions")
    instruction_pj: float = _cost(200.0, "an instruction read and decoded")
    pe_cycle_pj: float = _cost(0.05, "a PE's clock and leakage, for each cycle that its processor is powered")
    synaptic_event_pj: float = _cost(0.1, "a weight added to a neuron's input, less memory", f"{QUOTED}: int32 add")
    neuron_update_pj: float = _cost(2.5, "a neuron's decay and threshold test, less memory")
    local_packet_pj: float = _cost(2.0, "a packet that stays in its core, less memory")
    routed_packet_pj: float = _cost(20.0, "a packet through both FIFOs and the router, less memory")
    core_cycle_pj: float = _cost(1.0, "a spiking core's clock and leakage, for each cycle that it is powered")


class Area(Section):
    """Square micrometres for each part. They give an estimate, and change no cycle or output."""

    pe_um2: float = _cost(1100.0, "a PE: multiplier, adder and registers")
    chain_um2: float = _cost(110.0, "what chain mode adds to a PE")
    column_um2: float = _cost(8000.0, "a column's requantiser and vector lane")
    activation_lane_um2: float = _cost(25000.0, "an activation unit")
    float_unit_um2: float = _cost(18000.0, "a column's float unit, less memory, with its part of the tree")
    unpacker_um2: float = _cost(250.0, "what 4-bit weights add to a column")
    sram_kib_um2: float = _cost(4100.0, "a KiB of memory", "assumption: 0.5 a bit")
    memory_um2: float = _cost(2000.0, "each memory's decoders and sense amplifiers")
    register_byte_um2: float = _cost(50.0, "a byte of a column's transposing register")
    port_byte_um2: float = _cost(1500.0, "a byte's width of a processor's buffer port")
    dram_byte_um2: float = _cost(50000.0, "a byte's width of the DRAM port")
    control_um2: float = _cost(100000.0, "the control processor and transfer engines")
    core_um2: float = _cost(20000.0, "a spiking core's logic")
    fifo_packet_um2: float = _cost(200.0, "one packet's place in a FIFO")
    router_crossing_um2: float = _cost(300.0, "the router, for each lane and core")
