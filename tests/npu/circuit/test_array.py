import numpy as np
import pytest
from support.assembly import geometry
from support.stepping import step_through

from gridbeat.npu import machine
from gridbeat.npu.circuit.array import SystolicArray

SUM_DELAY = 2
"""From an input of the array, through the near PE's input register, to its link."""


def sums_of(array):
    return [links.sum for links in array.columns]


def idle(array, cycles):
    ports = [array.last, array.draining, array.sent, array.streaming, *(link.valid for link in array.rows)]
    return [[(port, 0) for port in ports]] * cycles


def chain_cycles(array, weights, inputs):
    """Column j gets everything times j + 1. An input of None is a cycle in which none is sent."""
    cycles = []
    for index, value in enumerate([*weights, *inputs]):
        controls = [(array.sent, value is not None), (array.length, len(weights))]
        operands = [(links.operand, (value or 0) * (col + 1)) for col, links in enumerate(array.columns)]
        cycles.append([*controls, (array.streaming, index >= len(weights)), *operands])
    return cycles


def run_chain(array, weights, inputs):
    seen = step_through(array, chain_cycles(array, weights, inputs) + idle(array, SUM_DELAY), sums=sums_of(array))
    return np.array(seen["sums"][len(weights) + SUM_DELAY :])


def dense_cycles(array, tiles):
    """The cycles that feed each (rows x K, K x cols) pair with no gap, and the cycle of each tile's `last`.

    A tile may have fewer rows than the array. Where no operand is due, the ports have noise.
    """
    rows, cols = len(array.rows), len(array.columns)
    periods = [max(len(right), rows) for _, right in tiles]
    lasts = np.cumsum(periods) - 1
    length, rng = sum(periods) + 2 * rows + cols, np.random.default_rng(1)
    lefts, rights = rng.integers(-255, 256, (length, rows)), rng.integers(-255, 256, (length, cols))
    valid, draining = np.zeros((length, rows), bool), np.zeros(length, bool)
    for (left, right), last, period in zip(tiles, lasts, periods, strict=True):
        times = last + 1 - period + np.arange(len(right))
        for row, operands in enumerate(left):
            lefts[times + row, row], valid[times + row, row] = operands, True
        for col in range(cols):
            rights[times + col, col] = right[:, col]
        draining[last + rows :][: len(left)] = True
    cycles = [
        [
            *((array.last, cycle in lasts), (array.draining, draining[cycle])),
            *zip((link.valid for link in array.rows), valid[cycle], strict=True),
            *zip((link.operand for link in array.rows), lefts[cycle], strict=True),
            *zip((links.operand for links in array.columns), rights[cycle], strict=True),
        ]
        for cycle in range(length)
    ]
    return cycles, lasts


def drained(sums, last, rows):
    return [[sums[last + rows + 2 + row + col][col] for col in range(len(sums[0]))] for row in range(rows)]


def random_tiles(rows, cols, products, seed=0):
    rng = np.random.default_rng(seed)
    return [(rng.integers(-255, 256, (rows, k)), rng.integers(-255, 256, (k, cols))) for k in products]


@pytest.mark.parametrize("rows", [4, 7])
def test_two_interleaved_strips_give_the_worked_example_cycle_by_cycle(rows):
    sent = [1, 10, 2, 20, 3, 30, 4, 40, 5, 50, 6, 60]
    sums = run_chain(SystolicArray(rows, 2), [1, 2, 3, 4], sent)
    assert sums[:, 0].tolist() == [4, 40, 11, 110, 20, 200, 30, 300, 40, 400, 50, 500]
    assert (sums[:, 1] == 4 * sums[:, 0]).all()


def test_one_strip_alone_fills_every_other_slot():
    sums = run_chain(SystolicArray(4, 1), [1, 2, 3, 4], [1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0])
    assert sums[:, 0].tolist() == [4, 0, 11, 0, 20, 0, 30, 0, 40, 0, 50, 0]


def test_a_chain_rests_in_the_slots_in_which_nothing_is_sent():
    sums = run_chain(SystolicArray(4, 1), [1, 2, 3, 4], [1, None, 2, None, 3, None, 4, None, 5, None, 6, None])
    assert sums[:, 0].tolist() == [4, 4, 11, 11, 20, 20, 30, 30, 40, 40, 50, 50]


def test_weights_go_in_over_the_input_link_and_the_first_ends_at_the_far_end():
    array = SystolicArray(3, 1)
    column = [row[0] for row in array.elements]
    cycles = chain_cycles(array, [7, 8, 9], [1, 2, 3, 4])
    seen = step_through(
        array, cycles, down=[pe.far.operand for pe in column], weights=[pe.after.operand for pe in column]
    )
    assert seen["down"][1:5] == [[7, 0, 0], [8, 7, 0], [9, 8, 7], [1, 8, 7]]
    assert seen["weights"][4:] == [[9, 8, 7]] * 3


def test_a_sum_starts_at_the_far_end_and_gains_a_product_in_each_pe_on_the_output_link():
    array = SystolicArray(3, 1)
    cycles = chain_cycles(array, [100, 10, 1], [1, 0, 2, 0, 3, 0]) + idle(array, 1)
    links = step_through(array, cycles, links=[row[0].near.sum for row in array.elements])["links"]
    assert [links[7][2], links[8][1], links[9][0]] == [100, 120, 123]


@pytest.mark.parametrize("rows", [1, 4, 5])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_chain_holds_the_largest_sum(rows, sign):
    sums = run_chain(SystolicArray(rows, 1), [-255] * rows, [255 * sign] * (2 * rows))
    assert sums[-1, 0] == -sign * rows * 255 * 255


def test_a_shorter_chain_can_follow_a_longer_one_at_once():
    array = SystolicArray(6, 1)
    first = chain_cycles(array, [9, 8, 7, 6, 5, 4], range(100, 112))
    cycles = first + chain_cycles(array, [2, 3], [10, 20, 30, 40]) + idle(array, SUM_DELAY)
    sums = step_through(array, cycles, sums=array.columns[0].sum)["sums"]
    assert sums[len(first) - 1 + SUM_DELAY] == np.dot([9, 8, 7, 6, 5, 4], range(101, 112, 2))
    assert sums[-2:] == [2 * 10 + 3 * 30, 2 * 20 + 3 * 40]


@pytest.mark.parametrize(("rows", "cols", "chains"), [(1, 1, True), (3, 7, True), (5, 2, True), (4, 3, False)])
def test_tiles_follow_each_other_without_a_gap_however_few_their_products(rows, cols, chains):
    array, tiles = SystolicArray(rows, cols, chains), random_tiles(rows, cols, [9, 1, 1, 2, rows, 12, 1])
    cycles, lasts = dense_cycles(array, tiles)
    sums = step_through(array, cycles, sums=sums_of(array))["sums"]
    for (left, right), last in zip(tiles, lasts, strict=True):
        assert drained(sums, last, rows) == (left @ right).tolist()


def test_the_same_pes_go_from_a_chain_to_a_tile():
    array, tiles = SystolicArray(6, 3), random_tiles(6, 3, [4])
    before = chain_cycles(array, [1, 2, 3, 4, 5, 6], range(50, 60)) + idle(array, 1)
    cycles, (last,) = dense_cycles(array, tiles)
    sums = step_through(array, before + cycles, sums=sums_of(array))["sums"]
    assert drained(sums, len(before) + last, 6) == (tiles[0][0] @ tiles[0][1]).tolist()


def links_of(pes):
    return [link for pe in pes for link in (pe.after.operand, pe.far.operand, pe.near.sum)]


def test_the_pes_hold_still_once_the_work_has_drained_and_those_of_idle_rows_all_along():
    array = SystolicArray(3, 2)
    cycles, _ = dense_cycles(array, random_tiles(2, 2, [5, 5]))
    near, far = links_of(array.elements[0] + array.elements[1]), links_of(array.elements[2])
    seen = step_through(array, cycles + idle(array, 12), near=near, far=far)
    assert len({tuple(state) for state in seen["near"]}) > 10
    assert all(state == seen["near"][-1] for state in seen["near"][len(cycles) :])
    assert not np.any(seen["far"])


def enables(array, cycles):
    pes = [pe for row in array.elements for pe in row]
    seen = step_through(
        array, cycles + idle(array, 9), macs=[pe.multiplying for pe in pes], hops=[pe.hops for pe in pes]
    )
    return {"macs": np.sum(seen["macs"]), "link_hops": np.bitwise_count(seen["hops"]).sum()}


def test_a_multiply_has_the_events_that_the_enables_show():
    array, g = SystolicArray(5, 3), geometry(rows=5, cols=3)
    cycles, _ = dense_cycles(array, random_tiles(4, 3, [2, 2]))
    events = machine.Multiply(last_channels=2, rows=5, tiles=2).events(g, machine.Activity(1, 1, 4, [2], [8]))
    assert enables(array, cycles).items() <= events.items()


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("length", [1, 4, 5])
def test_a_chain_has_the_events_that_the_enables_show(interleaved, length):
    array, g = SystolicArray(6, 2), geometry(rows=6, cols=2)
    cycles = chain_cycles(array, [3] * length, [7, 8 if interleaved else None] * 6) * 2
    chain = machine.Chain(length=length, strip_rows=2, strip_width=3, groups=2, interleaved=interleaved)
    assert enables(array, cycles).items() <= chain.events(g, machine.Activity(1, 1, 1, [2], [2])).items()
