"""Reads TFLite files."""

from gridbeat.npu.frontend.tflite import operators
from gridbeat.npu.frontend.tflite.registry import OPERATORS

__all__ = ["OPERATORS", "operators"]
