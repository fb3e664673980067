"""Reads TFLite files."""

from gridbeat.npu.frontend.tflite import operators, recurrent
from gridbeat.npu.frontend.tflite.registry import OPERATORS

__all__ = ["OPERATORS", "operators", "recurrent"]
