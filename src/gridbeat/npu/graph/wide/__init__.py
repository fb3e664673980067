"""The wide graph: a transformer as operations on tokens, in floats and in codes that have a scale for each token."""

from gridbeat.npu.graph.wide.formulas import Formula, Tensor, Vector
from gridbeat.npu.graph.wide.operations import (
    Attend,
    Block,
    Cache,
    Coded,
    Codes,
    Linear,
    Matrix,
    Operation,
    Recall,
    Receive,
    Remember,
    Rowwise,
    Send,
    WideGraph,
    WideLayer,
    groups_of,
)

__all__ = [
    "Attend", "Block", "Cache", "Coded", "Codes", "Formula", "Linear", "Matrix", "Operation", "Recall", "Receive",
    "Remember", "Rowwise", "Send", "Tensor", "Vector", "WideGraph", "WideLayer", "groups_of",
]  # fmt: skip
