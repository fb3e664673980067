"""Reads ONNX and TFLite files as integer graphs.

file -> formats: `Network` of nodes -> operators: steps -> passes: fused and partitioned -> scales -> lowering: `Graph`
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from gridbeat.npu.importers.model import Model

__all__ = ["Model", "load_model"]


def load_model(
    path: str | PathLike[str],
    *,
    batch: int = 1,
    shape: Mapping[str, Sequence[int]] | None = None,
    strict: bool = False,
    calibration_method: str = "minmax",
) -> Model:
    """`shape` gives unknown sizes by input name ("" for the only input), with or without the batch axis."""
    from gridbeat.npu.importers.imported import ImportOptions, open_model

    return open_model(Path(path), ImportOptions(batch, strict, calibration_method), shape or {})
