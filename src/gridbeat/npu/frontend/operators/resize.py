"""Resizing: the nearest pixel, or a blend of the two on either side along each axis."""

from collections.abc import Callable

import numpy as np

from gridbeat.npu.frontend import limits
from gridbeat.npu.frontend.actions import Action, Interpolate, Rearrange, Take
from gridbeat.npu.frontend.attributes import handles
from gridbeat.npu.frontend.network import REAL_TYPES, Blend, Unsupported, phases_of
from gridbeat.npu.frontend.operators.registry import Site, operator
from gridbeat.npu.graph import Array

NEAREST: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}


@operator(
    "Resize",
    "Upsample",
    on_chip="by any factor. Nearest is a strided copy; linear takes the vector unit",
    on_host="cubic; `antialias`; `tf_crop_and_resize`; linear on integers",
    integers=True,
    attributes=handles(
        "scales",
        "axes",
        "coordinate_transformation_mode",
        "cubic_coeff_a",
        "extrapolation_value",
        mode=("nearest", "linear"),
        nearest_mode=NEAREST,
        keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
        antialias=(0,),
        exclude_outside=(0,),
    ),
)
def _resize(site: Site) -> Action:
    legacy, linear = site.network.opset < 11, site.get("mode") == "linear"
    if linear and site.network.values[site.node.inputs[0]].dtype not in REAL_TYPES:
        raise Unsupported("it blends integers")
    transform = "asymmetric" if legacy else site.get("coordinate_transformation_mode", "half_pixel")
    if transform == "tf_crop_and_resize":
        raise Unsupported(f"its coordinates are {transform}")
    if site.shape() == site.output_shape:  # onnxruntime and PyTorch then copy, whatever the scales
        return site.action(Rearrange)
    takes, blends = [], []
    for axis, scale in _scales(site).items():
        old, new = site.shape()[axis], site.output_shape[axis]
        places = np.clip(_coordinates(transform, old, new, scale), 0, old - 1)
        lower = places.astype(np.int64)
        blends.append(Blend(axis, lower, np.minimum(lower + 1, old - 1), places - lower))
        rounding = ("ceil" if scale < 1 else "floor") if legacy else site.get("nearest_mode", "round_prefer_floor")
        takes.append(Take(axis, NEAREST[rounding](places).astype(np.int64)))
    kernels = site.network.blends.get(site.node.outputs[0], ())
    if linear and any(blend.fraction.any() for blend in kernels or blends):
        exact = bool(kernels) and phases_of(kernels) <= limits.EXACT_PHASES
        return site.action(Interpolate, blends=kernels or tuple(blends), exact=exact)
    if linear:
        takes = [Take(blend.axis, blend.lower) for blend in kernels or blends]
    return site.action(Rearrange, reindexings=tuple(takes))


def _scales(site: Site) -> dict[int, np.float32]:
    """Of the axes that change."""
    axes = [axis % site.rank for axis in site.get("axes", range(site.rank))]
    scales = np.array(site.parameter("scales", 1 if site.network.opset < 11 else 2) or [], np.float32)
    if not scales.size:
        scales = np.divide(site.parameter("sizes", 3), [site.shape()[axis] for axis in axes], dtype=np.float32)
        if (policy := site.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
    return {axis: scale for axis, scale in zip(axes, scales, strict=True) if scale != 1}


def _coordinates(transform: str, old: int, new: int, scale: np.float32) -> Array:
    """Where each output falls in the input. In float32, as runtimes work it out, since ties decide pixels."""
    x = np.arange(new, dtype=np.float32)
    match transform:
        case "asymmetric":
            return x / scale
        case "align_corners":
            return x * (old - 1) / max(new - 1, 1)
        case "pytorch_half_pixel" if new == 1:
            return x
        case "half_pixel" | "pytorch_half_pixel":
            return (x + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            return (x + 0.5) / scale
        case "half_pixel_symmetric":
            return old / 2 * (1 - new / (scale * old)) + (x + 0.5) / scale - 0.5
    raise Unsupported(f"its coordinates are {transform}")
