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
    layout, g = placed.layout, placed.layout.geometry
    size, before = (layout.fold.size, layout.fold.before) if layout.fold else ((1, 1), (0, 0))
    return {
        "name": _c_string(name),
        "offset": placed.address * g.word_bytes,
        **dict(zip(("batch", "height", "width", "channels"), layout.shape, strict=True)),
        **dict(zip(("block_height", "block_width", "top", "left"), (*size, *before), strict=True)),
        "slot_channels": g.slot_channels,
        "slot_bytes": g.slot_words * g.word_bytes,
        "plane_bytes": layout.plane_stride * g.word_bytes,
        "scale": f"{placed.scale:.9e}f",
        "zero_point": placed.zero_point,
    }


def _c_string(text: str) -> str:
    """Names come from the model's file, so they may hold quotes, trigraphs or anything else."""
    plain = {*range(32, 127)} - {*b'"\\?'}
    return (
        '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in text.encode(errors="replace")) + '"'
    )
