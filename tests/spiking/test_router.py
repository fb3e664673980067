"""The router and the FIFOs, signal by signal."""

from types import SimpleNamespace

import pytest
from amaranth.sim import Simulator
from support.spiking import chip_with

from gridbeat.spiking.bench.proof import Fabric
from gridbeat.spiking.circuit.topology import LocalTopology
from gridbeat.spiking.formats import Formats


def simulate(circuit, bench):
    simulator = Simulator(circuit)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()


def exchange(queues, cycles, drain_from=0, **keys):
    """Offers each core's (core, neuron) packets to its output FIFO, and gives [cycle][core] of what the wires show."""
    fabric = Fabric(Formats(chip_with(cores=5, **keys).spiking))
    units = list(zip(fabric.outputs[:5], fabric.inputs, strict=False))
    waiting, history = {unit: list(packets) for unit, packets in queues.items()}, []

    async def bench(ctx):
        for cycle in range(cycles):
            for number, (output, arrived) in enumerate(units):
                ctx.set(arrived.packets.ready, cycle >= drain_from)
                ctx.set(output.packets.valid, bool(waiting.get(number)))
                if waiting.get(number) and ctx.get(output.packets.ready):
                    ctx.set(output.packets.payload, dict(zip(("core", "neuron"), waiting[number].pop(0), strict=True)))
            history.append([look(ctx, *unit) for unit in units])
            await ctx.tick()

    simulate(fabric, bench)
    return history


def look(ctx, output, arrived):
    wires = {
        "processed": output.sending.processed,
        "held": output.level,
        "write": arrived.receiving.write,
        "neuron": arrived.receiving.packet.neuron,
        "taken": arrived.receiving.taken,
        "read": arrived.packets.payload.neuron,
        "core": arrived.packets.payload.core,
    }
    return SimpleNamespace(**{name: ctx.get(wire) for name, wire in wires.items()})


def when(history, unit, wire):
    return [cycle for cycle, units in enumerate(history) if getattr(units[unit], wire)]


def arrivals(history, unit):
    return [units[unit].read for units in history if units[unit].taken]


def test_processed_then_write_then_data():
    history = exchange({1: [(2, 77)]}, 8)
    assert [when(history, 1, "processed"), when(history, 2, "write"), when(history, 2, "neuron")] == [[1], [2], [3]]
    assert (when(history, 2, "taken"), arrivals(history, 2)) == ([4], [77])
    assert history[4][2].core == 2
    assert not any(when(history, unit, "write") for unit in (0, 1, 3, 4))


def test_core_0_neuron_0_is_a_real_address():
    history = exchange({3: [(0, 0)]}, 10)
    assert (when(history, 3, "processed"), arrivals(history, 0)) == ([1], [0])


def test_a_packet_leaves_the_output_fifo_only_on_the_processed_signal():
    history = exchange({0: [(1, 5), (1, 6), (1, 7)]}, 30, drain_from=20, fifo_depth=2)
    assert when(history, 0, "processed") == [1, 2, 21]
    assert [units[0].held for units in history[3:24]] == [1] * 19 + [0] * 2
    assert arrivals(history, 1) == [5, 6, 7]


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_packets_in_flight_count_against_the_destinations_room(depth):
    history = exchange(
        {unit: [(0, unit)] for unit in (1, 2, 3, 4)}, 40, drain_from=15, fifo_depth=depth, router_lanes=4
    )
    assert sum(cycle <= 15 for cycle in when(history, 0, "write")) == depth
    assert arrivals(history, 0) == [1, 2, 3, 4]


def test_senders_take_turns_and_a_destination_takes_one_a_cycle():
    history = exchange({unit: [(0, unit)] * 3 for unit in (1, 2, 4)}, 20, fifo_depth=8, router_lanes=3)
    assert arrivals(history, 0) == [1, 2, 4] * 3
    assert when(history, 0, "write") == list(range(2, 11))


@pytest.mark.parametrize("lanes", [1, 2, 4])
def test_each_lane_moves_a_packet_in_every_cycle(lanes):
    history = exchange({unit: [((unit + 1) % 4, unit)] * 4 for unit in range(4)}, 24, fifo_depth=8, router_lanes=lanes)
    moved = [sum(unit.processed for unit in units) for units in history]
    assert moved[1 : 2 + 16 // lanes] == [lanes] * (16 // lanes) + [0]


@pytest.mark.parametrize("way", ["local", "routed"])
@pytest.mark.parametrize("core", [1, 2])
def test_the_local_topology_block_itself_discards_another_cores_packet(way, core):
    block, seen = LocalTopology(Formats(chip_with().spiking)), []

    async def bench(ctx):
        packets = getattr(block, way)
        ctx.set(block.number, 2)
        ctx.set(packets.payload.core, core)
        ctx.set(packets.valid, 1)
        seen.append(ctx.get(packets.ready))
        await ctx.tick()
        seen.append(ctx.get(block.idle))

    simulate(block, bench)
    assert seen == [True, core != 2]
