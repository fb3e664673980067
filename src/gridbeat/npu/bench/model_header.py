"""The C header that tells a driver where a model's inputs and outputs lie in its memory images."""

from collections.abc import Sequence
from typing import Any

from gridbeat.npu.bench.templates import render
from gridbeat.npu.binary import Binary, Placed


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
        "name": _c_string(name),
        "offset": placed.address,
        **dict(zip(("batch", "height", "width", "channels"), placed.shape, strict=True)),
        **{"block_height": 1, "block_width": 1, "top": 0, "left": 0},
        **{"slot_channels": channels, "slot_bytes": channels * placed.dtype.itemsize, "plane_bytes": placed.size},
        "scale": f"{placed.scale:.9e}f",
        "zero_point": placed.zero_point,
        "value_bytes": placed.dtype.itemsize,
    }


def _c_string(text: str) -> str:
    """Names come from the model's file, so they may hold quotes, trigraphs or anything else."""
    plain = {*range(32, 127)} - {*b'"\\?'}
    return (
        '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in text.encode(errors="replace")) + '"'
    )
