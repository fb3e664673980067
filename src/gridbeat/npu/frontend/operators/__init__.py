"""ONNX operators as actions for the chip."""

from gridbeat.npu.frontend.operators import elementwise, linear, movement, resize
from gridbeat.npu.frontend.operators.registry import OPERATORS, translated

__all__ = ["OPERATORS", "elementwise", "linear", "movement", "resize", "translated"]
