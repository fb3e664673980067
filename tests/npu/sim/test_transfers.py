"""Loads and saves against their definitions written out byte by byte, and the speeds that planners rely on."""

import numpy as np
import pytest
from support.assembly import DATA_BYTE, GEOMETRIES, Bench, assemble, geometry
from support.transfers import EVERYTHING, byte_pairs, random_shape, random_transfer

from gridbeat.npu import machine, timing
from gridbeat.npu.machine import Operand
from gridbeat.npu.machine.instructions.transfer import block_gap

on_each_geometry = pytest.mark.parametrize("g", GEOMETRIES.values(), ids=GEOMETRIES)


def drawn(kind, g):
    rng = np.random.default_rng(0)
    return [random_transfer(rng, kind, random_shape(rng, g), 2 * DATA_BYTE, buffer=Operand(6)) for _ in range(25)]


@on_each_geometry
def test_a_load_puts_each_piece_at_the_start_of_its_words(g):
    for load in drawn(machine.Load, g):
        bench = Bench(g, load)
        expected, specified = bench.buffer.ravel().copy(), np.ones(bench.buffer.size, bool)
        for *_, byte, source, target in byte_pairs(load, g):
            if byte == 0:
                specified[target + load.width : target + load.words * g.word_bytes] = False
            expected[target] = bench.dram[source]
        np.testing.assert_array_equal(bench.run().buffer.ravel()[specified], expected[specified])


@on_each_geometry
def test_a_save_writes_only_what_is_left(g):
    for save in drawn(machine.Save, g):
        bench = Bench(g, save)
        expected = bench.dram.copy()
        for block, line, piece, byte, target, source in byte_pairs(save, g):
            in_limits = piece < save.length_left.offset and line < save.lines_left.offset
            if in_limits and block * save.width + byte < save.bytes_left.offset:
                expected[target] = bench.buffer.ravel()[source]
        np.testing.assert_array_equal(bench.run().dram, expected)


@pytest.mark.parametrize("kind", [machine.Load, machine.Save])
@pytest.mark.parametrize(
    ("word", "beat", "width", "grain", "cycles"),
    [(16, 16, 12, 4, 40), (16, 16, 12, 0, 41), (256, 16, 8, 3, 40), (4, 16, 4, 4, 10), (4, 16, 4, 2, 11)],
)
def test_the_cycles_of_a_run_of_40_pieces(kind, word, beat, width, grain, cycles):
    g = geometry(rows=word, cols=word, port_bytes=word, dram_bytes=beat)
    assert kind(width=width, length=40, grain=grain).duration(g).busy == cycles + block_gap(g)


def test_latency_is_paid_once_by_transfers_of_one_direction():
    g = geometry(dram_latency=500)
    load, save = machine.Load(), machine.Save(**EVERYTHING)

    def latencies(*body):
        *_, halt = timing.trace(assemble(g, *body))
        *_, bare_halt = timing.trace(assemble(g))
        return round((halt.dispatch - bare_halt.dispatch) / 500)

    assert latencies(*[load] * machine.IN_FLIGHT) == latencies(*[save] * machine.IN_FLIGHT) == 1
    assert latencies(*[load] * (machine.IN_FLIGHT + 1)) == 2
    assert latencies(load, save, load) == 3
