"""From a network's nodes to the actions that will be lowered."""

from gridbeat.npu.frontend.actions import Outline
from gridbeat.npu.frontend.network import Network
from gridbeat.npu.frontend.operators import translate
from gridbeat.npu.legalise.passes import curves, fusion, partition
from gridbeat.npu.quantise import masks


def outline_of(network: Network, strict: bool) -> Outline:
    used = {name for node in network.nodes for name in node.reads} | set(network.outputs)
    actions = [action for node in network.nodes for action in translate(network, node, used)]
    outline = Outline(network, actions, {name: value.shape for name, value in network.values.items()})
    curves.recognise_functions(outline)
    masks.add_masks_as_tensors(outline)
    if strict:
        partition.refuse_host_actions(outline)
    else:
        partition.decode_boxes_on_host(outline)
        partition.normalise_on_host(outline)
        partition.take_logarithms_on_host(outline)
        partition.keep_relabelling_on_host(outline)
    fusion.fold_pads(outline)
    fusion.fold_scales(outline)
    fusion.fold_clamps(outline)
    return outline
