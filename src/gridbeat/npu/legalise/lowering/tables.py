"""A function of one element as a table with an entry for each code."""

from dataclasses import replace

import numpy as np

from gridbeat.npu.frontend.actions import Function
from gridbeat.npu.frontend.functions import REAL_FUNCTIONS
from gridbeat.npu.frontend.quantisation import CODES, Quantisation
from gridbeat.npu.graph import Array, Pointwise, Tensor, reference


def nearest(action: Function, source: Quantisation, target: Quantisation) -> Array:
    """The code nearest to the real function's value, for each code."""
    real = REAL_FUNCTIONS[action.name]((CODES - source.zero_point) * source.scale, action.alpha, action.beta)
    return target.codes(np.clip(real, action.low, action.high))


def tabulated(operation: Pointwise) -> Array:
    """What an operation on one tensor gives for each code."""
    codes = Tensor("codes", (1, 1, len(CODES), 1))
    terms = tuple(replace(term, input=codes) for term in operation.terms)
    return reference.run_operation(replace(operation, terms=terms, output=codes), {codes.name: CODES}).ravel()
