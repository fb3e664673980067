"""The activation unit's model, tabulated for compiled code."""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from gridbeat.activation import ActivationUnit, Mode
from gridbeat.npu import machine
from gridbeat.npu.graph import Array

UNIT = ActivationUnit()
LOWEST_CODE, HIGHEST_CODE = UNIT.lowest, UNIT.highest


class Tables(NamedTuple):
    settings: Array
    """The (mode, alpha) of each line of `functions`."""
    functions: Array
    """Results for every code from the lowest on."""
    numerators: Array
    """Softmax's numerator of code -n at index n."""


@lru_cache(maxsize=32)
def _function(mode: int, alpha: int) -> Array:
    return UNIT.apply(Mode(mode), np.arange(LOWEST_CODE, HIGHEST_CODE + 1), alpha).astype(np.int16)


@cache
def _numerators() -> Array:
    return UNIT.numerator(-np.arange(1 - LOWEST_CODE), 0).astype(np.int32)


def tables_for(instructions: Iterable[machine.Instruction]) -> Tables:
    activating = (i for i in instructions if isinstance(i, machine.Vector) and i.activate)
    settings = sorted({(int(i.mode), int(i.alpha)) for i in activating if i.mode < Mode.SOFTMAX})
    functions = np.array([_function(*setting) for setting in settings], np.int16).reshape(-1, 1 << UNIT.width)
    return Tables(np.array(settings, np.int64).reshape(-1, 2), functions, _numerators())
