"""Rewrites an outline's actions into those that will be lowered."""

from gridbeat.npu.frontend.actions import Outline
from gridbeat.npu.legalise.passes import fusion, partition
from gridbeat.npu.quantise import masks


def legalised(outline: Outline, strict: bool) -> Outline:
    """Its functions must have been recognised."""
    masks.add_masks_as_tensors(outline)
    if strict:
        partition.refuse_host_actions(outline)
    else:
        if not partition.is_integer_tflite(outline):  # its own kernels lose the same, and the chip is to equal them
            partition.decode_boxes_on_host(outline)
            partition.normalise_on_host(outline)
            partition.take_logarithms_on_host(outline)
        partition.keep_relabelling_on_host(outline)
    fusion.fold_pads(outline)
    fusion.fold_scales(outline)
    fusion.fold_clamps(outline)
    return outline
