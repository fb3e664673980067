"""The C header that tells a driver where a model's inputs and outputs lie in its memory images."""

from collections.abc import Sequence
from typing import Any

from gridbeat.npu.bench.templates import render
from gridbeat.npu.binary import Binary, Placed
from gridbeat.toolchain.c_source import string_literal


def model_header(binaries: Sequence[Binary]) -> str:
    segments = [
        {
            "image_bytes": binary.dram_bytes,
            "inputs": [_tensor(name, placed) for name, placed in binary.inputs.items()],
            "outputs": [_tensor(name, placed) for name, placed in binary.outputs.items()],
        }
        for binary in binaries
    ]
    return render("model.h.jinja", segments=segments)


def _tensor(name: str, placed: Placed) -> dict[str, Any]:
    _, _, _, channels = placed.shape
    return {
        "name": string_literal(name),
        "offset": placed.address,
        **dict(zip(("batch", "height", "width", "channels"), placed.shape, strict=True)),
        **{"block_height": 1, "block_width": 1, "top": 0, "left": 0},
        **{"slot_channels": channels, "slot_bytes": channels * placed.dtype.itemsize, "plane_bytes": placed.size},
        "scale": f"{placed.scale:.9e}f",
        "zero_point": placed.zero_point,
        "value_bytes": placed.dtype.itemsize,
    }
