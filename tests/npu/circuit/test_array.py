import numpy as np
import pytest
from support.stepping import step_through

from gridbeat.npu.circuit.array import SystolicArray

SUM_DELAY = 2
"""From an input of the array, through the near PE's input register, to its link."""


def idle(array, cycles):
    ports = [array.multiplying, array.last, array.chaining, array.latch, *array.row_operands, *array.column_operands]
    return [[(port, 0) for port in ports]] * cycles


def chain_cycles(array, weights, inputs):
    """Column j gets everything times j + 1."""
    cycles = []
    for index, value in enumerate([*weights, *inputs]):
        controls = [(array.chaining, 1), (array.length, len(weights)), (array.latch, index == len(weights) - 1)]
        cycles.append(controls + [(port, value * (col + 1)) for col, port in enumerate(array.column_operands)])
    return cycles


def run_chain(array, weights, inputs):
    seen = step_through(array, chain_cycles(array, weights, inputs) + idle(array, SUM_DELAY), sums=array.results)
    return np.array(seen["sums"][len(weights) + SUM_DELAY :])


def dense_cycles(array, tiles):
    """The cycles that feed each (rows x K, K x cols) pair with no gap, and the cycle of each tile's `last`."""
    rows, cols = len(array.row_operands), len(array.column_operands)
    periods = [max(len(right), rows) for _, right in tiles]
    lasts = np.cumsum(periods) - 1
    length = sum(periods) + 2 * rows + cols
    lefts, rights = np.zeros((length, rows), int), np.zeros((length, cols), int)
    for (left, right), last, period in zip(tiles, lasts, periods, strict=True):
        times = last + 1 - period + np.arange(len(right))
        for row in range(rows):
            lefts[times + row, row] = left[row]
        for col in range(cols):
            rights[times + col, col] = right[:, col]
    cycles = [
        [
            *((array.multiplying, cycle <= lasts[-1]), (array.last, cycle in lasts)),
            *zip(array.row_operands, lefts[cycle], strict=True),
            *zip(array.column_operands, rights[cycle], strict=True),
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


def test_weights_go_in_over_the_input_link_and_the_first_ends_at_the_far_end():
    array = SystolicArray(3, 1)
    column = [row[0] for row in array.elements]
    cycles = chain_cycles(array, [7, 8, 9], [1, 2, 3, 4])
    seen = step_through(array, cycles, down=[pe.down for pe in column], weights=[pe.across for pe in column])
    assert seen["down"][1:5] == [[7, 0, 0], [8, 7, 0], [9, 8, 7], [1, 0, 0]]
    assert seen["weights"][4:] == [[9, 8, 7]] * 3


def test_a_sum_starts_at_the_far_end_and_gains_a_product_in_each_pe_on_the_output_link():
    array = SystolicArray(3, 1)
    cycles = chain_cycles(array, [100, 10, 1], [1, 0, 2, 0, 3, 0]) + idle(array, 1)
    links = step_through(array, cycles, links=[row[0].link for row in array.elements])["links"]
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
    sums = step_through(array, cycles, sums=array.results[0])["sums"]
    assert sums[len(first) - 1 + SUM_DELAY] == np.dot([9, 8, 7, 6, 5, 4], range(101, 112, 2))
    assert sums[-2:] == [2 * 10 + 3 * 30, 2 * 20 + 3 * 40]


@pytest.mark.parametrize(("rows", "cols", "chains"), [(1, 1, True), (3, 7, True), (5, 2, True), (4, 3, False)])
def test_tiles_follow_each_other_without_a_gap_however_few_their_products(rows, cols, chains):
    array, tiles = SystolicArray(rows, cols, chains), random_tiles(rows, cols, [9, 1, 1, 2, rows, 12, 1])
    cycles, lasts = dense_cycles(array, tiles)
    sums = step_through(array, cycles, sums=array.results)["sums"]
    for (left, right), last in zip(tiles, lasts, strict=True):
        assert drained(sums, last, rows) == (left @ right).tolist()


def test_the_same_pes_go_from_a_chain_to_a_tile():
    array, tiles = SystolicArray(6, 3), random_tiles(6, 3, [4])
    before = chain_cycles(array, [1, 2, 3, 4, 5, 6], range(50, 60)) + idle(array, 1)
    cycles, (last,) = dense_cycles(array, tiles)
    sums = step_through(array, before + cycles, sums=array.results)["sums"]
    assert drained(sums, len(before) + last, 6) == (tiles[0][0] @ tiles[0][1]).tolist()


def test_the_pes_hold_still_once_the_work_has_drained():
    array = SystolicArray(3, 2)
    cycles, _ = dense_cycles(array, random_tiles(3, 2, [5, 5]))
    registers = [register for row in array.elements for pe in row for register in pe]
    states = step_through(array, cycles + idle(array, 12), states=registers)["states"]
    assert len({tuple(state) for state in states[: len(cycles)]}) > 10
    assert all(state == states[-1] for state in states[len(cycles) + 1 :])
