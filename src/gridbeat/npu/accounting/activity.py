"""How much of each instruction the processors really do, given their shares, without running the loops."""

from collections.abc import Iterator
from math import prod

import numpy as np

from gridbeat.npu import machine
from gridbeat.npu.compiler.emitter import Rounds
from gridbeat.npu.compiler.expression import Expression
from gridbeat.npu.compiler.job import Job
from gridbeat.npu.machine import Activity


class _Count:
    """Rows or tiles: each processor's share against what the loops have done."""

    def __init__(self, shares: list[int], done: Expression) -> None:
        self._distinct = sorted(set(shares))
        self._shares, self._factors = shares, done.factors
        self._known: dict[tuple[tuple[Rounds, ...], int], tuple[int, list[tuple[int, int]]]] = {}

    def over(self, scope: tuple[Rounds, ...], most: int) -> tuple[int, list[tuple[int, int]]]:
        """The rounds of the loops that count, and for each processor those in which it has some left, and their sum."""
        loops = tuple(rounds for rounds in scope if rounds.axis.variable in self._factors)
        if (loops, most) not in self._known:
            done = np.zeros(1, np.int64)
            for axis, first, count in loops:
                done = np.add.outer(done, np.arange(first, first + count) * self._factors[axis.variable]).ravel()
            done.sort()
            sums = np.concatenate([[0], done.cumsum()])
            shares = np.array(self._distinct)
            full, some = done.searchsorted(shares - most, "right"), done.searchsorted(shares)
            taken = full * most + (some - full) * shares - (sums[some] - sums[full])
            by_share = dict(zip(self._distinct, zip(some.tolist(), taken.tolist(), strict=True), strict=True))
            self._known[loops, most] = len(done), [by_share[share] for share in self._shares]
        return self._known[loops, most]


def activities(job: Job) -> Iterator[tuple[machine.Instruction, Activity]]:
    """Of the instructions that processors run."""
    rows = _Count([share.rows for share in job.shares], job.code.rows_done)
    tiles = _Count([share.tiles for share in job.shares], job.code.tiles_done)
    for instruction, scope in job.code.scopes:
        if instruction.engine is machine.Engine.DMA:
            continue
        most_rows, most_tiles = instruction.limits()
        (row_rounds, by_rows), (tile_rounds, by_tiles) = rows.over(scope, most_rows), tiles.over(scope, most_tiles)
        runs = prod(rounds.rounds for rounds in scope)
        others = runs // (row_rounds * tile_rounds)
        powered = all_rows = 0
        all_tiles, row_tiles = [], []
        for (with_rows, row_sum), (with_tiles, tile_sum) in zip(by_rows, by_tiles, strict=True):
            powered += others * with_rows * with_tiles
            all_rows += others * row_sum * with_tiles
            all_tiles.append(others * with_rows * tile_sum)
            row_tiles.append(others * row_sum * tile_sum)
        yield instruction, Activity(runs, powered, all_rows, all_tiles, row_tiles)
