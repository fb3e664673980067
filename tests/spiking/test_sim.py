import numpy as np
import pytest
from support.spiking import assert_same_outputs, chip_with, compiled, random_convolutions, random_network, storm

from gridbeat.spiking import trace
from gridbeat.spiking.formats import Table


@pytest.mark.parametrize("seed", range(60))
def test_spikes_are_the_references_on_any_chip(seed):
    graph, x, options = random_network(seed)
    expected = compiled(graph, **options).run(x, "reference")
    random = np.random.default_rng(seed)
    for placement in ("partition", "sequential"):
        cores = int(random.choice([1, 2, 3, 7, 16, 90]))
        keys = {"fifo_depth": int(random.choice([1, 2, 5, 16])), "router_lanes": int(random.integers(1, 6))}
        chip = chip_with("edge", cores=cores, neurons_per_core=-(-85 // cores), **keys)
        program = compiled(graph, chip, placement=placement, **options)
        result = program.run(x)
        assert_same_outputs(result, expected)
        assert result.report.spiking.synaptic_events == expected.report.spiking.synaptic_events
        planned = program.run(x, "reference").report.spiking.cores
        assert [core.received_packets for core in result.report.spiking.cores] == [
            core.received_packets for core in planned
        ]


@pytest.mark.parametrize("seed", range(40))
def test_shared_weights_give_the_spikes_of_listed_ones_and_of_the_reference(seed):
    graph, x, options = random_convolutions(seed)
    chip = chip_with("edge", cores=[1, 3, 16][seed % 3])
    shared, listed = (compiled(graph, chip, placement=each, **options) for each in ("partition", "sequential"))
    result = shared.run(x)
    for other in shared.run(x, "reference"), listed.run(x):
        assert_same_outputs(result, other)
        assert result.report.spiking.synaptic_events == other.report.spiking.synaptic_events


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_storm_through_fifos_of_one_delivers_each_packet_once(lanes):
    chip = chip_with(cores=8, neurons_per_core=8, fifo_depth=1, router_lanes=lanes)
    result = compiled(storm(64), chip).run(np.zeros(10))
    report = result.report.spiking
    assert result.outputs["output"].all()
    assert (report.local_packets, report.routed_packets, report.output_packets) == (640, 640 * 7, 640)
    assert {(core.received_packets, core.synaptic_events) for core in report.cores} == {(560, 640 * 8)}
    assert {(core.input_fifo_peak, core.output_fifo_peak) for core in report.cores} == {(1, 1)}
    assert report.stall_cycles > 0


def test_deeper_fifos_and_more_lanes_save_cycles():
    def cycles(**keys):
        return compiled(storm(32), chip_with(cores=16, neurons_per_core=2, **keys)).run(np.zeros(4)).report.cycles

    assert (
        cycles(fifo_depth=8, router_lanes=8)
        < cycles(fifo_depth=1, router_lanes=8)
        < cycles(fifo_depth=8, router_lanes=1)
    )


def test_a_local_spike_needs_no_router():
    report = compiled(storm(16), chip_with(cores=1)).run(np.zeros(5)).report.spiking
    assert (report.local_packets, report.routed_packets, report.cores[0].received_packets) == (80, 0, 0)
    assert report.synaptic_events == 80 * 16


def test_it_runs_from_the_tables():
    graph, x, options = random_network(3)
    program = compiled(graph, **options)
    for images in program.tables.cores:
        images[Table.SYNAPSES][:] = 0
    assert program.run(x).report.spiking.spikes != program.run(x, "reference").report.spiking.spikes


@pytest.mark.parametrize("backend", ["sim", "float"])
def test_long_samples_run_in_blocks(monkeypatch, backend):
    graph, x, options = random_network(3)
    whole = compiled(graph, **options).run(x, backend)
    monkeypatch.setattr(trace, "BLOCK_SPIKES", 1)
    pieces = compiled(graph, **options).run(x, backend)
    assert_same_outputs(whole, pieces)
    assert whole.report == pieces.report
