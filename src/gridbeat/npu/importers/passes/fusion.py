"""Folds steps into their neighbours, where the chip then does them for nothing."""

from dataclasses import replace

import numpy as np

from gridbeat.npu.importers.steps import (
    Affine,
    Arithmetic,
    Convolve,
    Dequantise,
    Normalise,
    Pad,
    Permute,
    Plan,
    Quantise,
    Rearrange,
    Scale,
    Step,
    readers_of,
)


def fold_pads(plan: Plan) -> None:
    """Zeros before a convolution become its padding, through any transposes and changes of type between them."""
    readers = readers_of(plan.steps)
    for index, pad in enumerate(plan.steps):
        if not isinstance(pad, Pad) or pad.fill or plan.network.values[pad.output].dtype in ("int8", "uint8"):
            continue
        widths = {pad.output: np.array([pad.before, pad.after])}
        name, zero_point = pad.output, None
        while reader := plan.only_reader(name, readers):
            width = widths[name]
            if isinstance(reader, Rearrange) and len(reader.moves) == 1 and isinstance(reader.moves[0], Permute):
                width = width[:, reader.moves[0].order]
            elif isinstance(reader, Quantise):
                zero_point = reader.quantisation.zero_point
            elif not (isinstance(reader, Dequantise) and reader.quantisation.zero_point == zero_point):
                break
            name = reader.output
            widths[name] = width
        if not isinstance(reader, Convolve) or reader.transposed or widths[name][:, :2].any() or widths[name].min() < 0:
            continue
        before, after = (widths[name][:, 2:] + [reader.geometry.before, reader.geometry.after]).tolist()
        reader.geometry = replace(reader.geometry, before=tuple(before), after=tuple(after))
        for name, width in widths.items():
            plan.shapes[name] = tuple((plan.shapes[name] - width.sum(axis=0)).tolist())
            plan.unpadded[name] = tuple(map(slice, width[0], width[0] + plan.shapes[name]))
        plan.steps[index] = _nothing(pad)


def fold_scales(plan: Plan) -> None:
    """Biases, batch normalisation and other constant gains join the step before them, or a softmax after them."""
    readers = readers_of(plan.steps)
    folded: set[Step] = set()
    for step in plan.steps:
        if not isinstance(step, Affine) or step in folded or step.clamps:
            continue
        name = step.output
        while reader := plan.only_reader(name, readers):
            uniform = isinstance(step, Scale) and step.axis is None
            if isinstance(reader, Scale) and not reader.only_clamps and (uniform or reader.axis in (None, step.axis)):
                step.gain, step.bias = step.gain * reader.gain, step.bias * reader.gain + reader.bias
                step.axis = reader.axis if uniform else step.axis
                folded.add(reader)
            elif isinstance(reader, Normalise) and uniform and step.gain[0] > 0:
                reader.gain, reader.inputs = float(step.gain[0]), step.inputs
                break
            elif not plan.changes_nothing(reader):
                break
            name = reader.output
    plan.steps = [_nothing(step) if step in folded else step for step in plan.steps]
    plan.drop_unused()


def fold_clamps(plan: Plan) -> None:
    """ReLU and Clip become the bounds of the step before them, even with transposes and reshapes between."""
    readers = readers_of(plan.steps)
    folded: set[Step] = set()
    for step in plan.steps:
        if not isinstance(step, Arithmetic) or step in folded:
            continue
        name = step.output
        while reader := plan.only_reader(name, readers):
            if isinstance(reader, Scale) and reader.only_clamps:
                step.low, step.high = np.clip([step.low, step.high], reader.low, reader.high).tolist()
                folded.add(reader)
            elif not (isinstance(reader, Rearrange) and reader.keeps_all):
                break
            name = reader.output
    plan.steps = [_nothing(step) if step in folded else step for step in plan.steps]


def _nothing(step: Step) -> Step:
    return Rearrange(node=step.node, inputs=step.inputs, output=step.output)
