"""ONNX operators as actions for the chip."""

from gridbeat.npu.frontend.operators import elementwise, linear, movement
from gridbeat.npu.frontend.operators.registry import OPERATORS, translate

__all__ = ["OPERATORS", "elementwise", "linear", "movement", "translate"]
