"""One fixed-point datapath for sigmoid, tanh, ReLU, leaky ReLU, ELU and softmax."""

from gridbeat.activation.model import ActivationUnit
from gridbeat.activation.modes import Mode

LATENCY = ActivationUnit().latency
"""Cycles from operands to result in the NPU's units."""

__all__ = ["LATENCY", "ActivationUnit", "Mode"]
