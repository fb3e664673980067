"""Makes a segment take several runs of the model at once.

Each tensor gains an outermost axis. So samples cannot mix, whatever batch size the file's reshapes have built in.
"""

from dataclasses import replace

import numpy as np

from gridbeat.npu.graph import (
    Array,
    Axis,
    ChipSegment,
    Copy,
    HostSegment,
    MatMul,
    Operation,
    Piece,
    Pointwise,
    Port,
    Segment,
    Tensor,
    WideSegment,
)
from gridbeat.npu.legalise.lowering.pieces import MOST_AXES


def repeated(segment: Segment, count: int) -> Segment:
    if isinstance(segment, WideSegment):
        rows = tuple(replace(row, macs=row.macs * count, products=row.products * count) for row in segment.layers)
        return replace(segment, sequences=segment.sequences * count, layers=rows)
    if isinstance(segment, HostSegment):
        return replace(segment, layers=tuple(replace(layer, macs=layer.macs * count) for layer in segment.layers))
    batch = _Batch(count, dict(segment.constants))
    layers = tuple(
        replace(layer, operations=tuple(map(batch.operation, layer.operations)), macs=layer.macs * count)
        for layer in segment.layers
    )
    inputs, outputs = (tuple(map(batch.port, ports)) for ports in (segment.inputs, segment.outputs))
    return ChipSegment(inputs, outputs, layers, batch.constants)


class _Batch:
    def __init__(self, count: int, constants: dict[str, Array | None]) -> None:
        self.count, self.constants = count, constants

    def tensor(self, tensor: Tensor) -> Tensor:
        """A constant has one reader, so it is repeated at most once."""
        if (codes := self.constants.get(tensor.name)) is not None:
            self.constants[tensor.name] = np.tile(codes.reshape(tensor.shape), (self.count, 1, 1, 1))
        return replace(tensor, shape=(tensor.shape[0] * self.count, *tensor.shape[1:]))

    def port(self, port: Port) -> Port:
        shape, split = (self.count, *port.shape), (self.count, *port.split)
        order = (0, *(axis + 1 for axis in port.order))
        return replace(port, shape=shape, tensor=self.tensor(port.tensor), split=split, order=order)

    def operation(self, operation: Operation) -> Operation:
        output = self.tensor(operation.output)
        match operation:
            case MatMul():
                return replace(
                    operation, left=self.tensor(operation.left), right=self.tensor(operation.right), output=output
                )
            case Pointwise():
                inputs = {term.input: term.input for term in operation.terms}
                inputs |= {x: self.tensor(x) for x in inputs if x.name not in self.constants or x.shape[0] > 1}
                terms = tuple(replace(term, input=inputs[term.input]) for term in operation.terms)
                return replace(operation, terms=terms, output=output)
            case Copy():
                pieces = (each for piece in operation.pieces for each in self._pieces(piece, operation.output.pixels))
                return replace(operation, pieces=tuple(pieces), output=output)
        return replace(operation, input=self.tensor(operation.input), output=output)

    def _pieces(self, piece: Piece, target_stride: int) -> list[Piece]:
        constant = piece.input.name in self.constants
        source_stride = 0 if constant else piece.input.pixels
        piece = piece if constant else replace(piece, input=self.tensor(piece.input))
        outer, inner = piece.axes[0], piece.axes[1:]
        if outer.count == 1:
            return [replace(piece, axes=(Axis(self.count, source_stride, target_stride), *inner))]
        if (outer.count * outer.source_stride, outer.count * outer.target_stride) == (source_stride, target_stride):
            return [replace(piece, axes=(replace(outer, count=outer.count * self.count), *inner))]
        if len(piece.axes) < MOST_AXES:
            return [replace(piece, axes=(Axis(self.count, source_stride, target_stride), *piece.axes))]
        return [
            replace(
                piece,
                source_pixel=piece.source_pixel + index * source_stride,
                target_pixel=piece.target_pixel + index * target_stride,
            )
            for index in range(self.count)
        ]
