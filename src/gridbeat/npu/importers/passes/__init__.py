"""From a network's nodes to the steps that will be lowered."""

from gridbeat.npu.importers.network import Network
from gridbeat.npu.importers.operators import translate
from gridbeat.npu.importers.passes import curves, fusion, masks, partition
from gridbeat.npu.importers.steps import Plan


def plan_of(network: Network, strict: bool) -> Plan:
    used = {name for node in network.nodes for name in node.reads} | set(network.outputs)
    steps = [step for node in network.nodes for step in translate(network, node, used)]
    plan = Plan(network, steps, {name: value.shape for name, value in network.values.items()})
    curves.recognise_functions(plan)
    masks.add_masks_as_tensors(plan)
    if strict:
        partition.refuse_host_steps(plan)
    else:
        partition.decode_boxes_on_host(plan)
        partition.normalise_on_host(plan)
        partition.take_logarithms_on_host(plan)
        partition.keep_relabelling_on_host(plan)
    fusion.fold_pads(plan)
    fusion.fold_scales(plan)
    fusion.fold_clamps(plan)
    return plan
