"""Each TFLite operator as ONNX nodes. Importing a module enters its operators in the registry."""

from gridbeat.npu.frontend.tflite.operators import (
    elementwise,
    linear,
    movement,
    parts,
    pooling,
    recurrent,
    resize,
    shapes,
)

__all__ = ["elementwise", "linear", "movement", "parts", "pooling", "recurrent", "resize", "shapes"]
