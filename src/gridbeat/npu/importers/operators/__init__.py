"""ONNX operators as steps for the chip."""

from gridbeat.npu.importers.operators import elementwise, linear, movement
from gridbeat.npu.importers.operators.registry import OPERATORS, translate

__all__ = ["OPERATORS", "elementwise", "linear", "movement", "translate"]
