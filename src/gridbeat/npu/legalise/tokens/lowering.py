"""Turns expressions into the operations of a wide graph.

A reader asks for the channels that it wants as (heads, width). The wish passes down through the arithmetic to a product
or a port, which can give its channels in any order. So no value is ever moved on the chip.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce

import numpy as np

from gridbeat.npu.frontend.names import Names
from gridbeat.npu.frontend.network import Unsupported
from gridbeat.npu.graph import Array, wide
from gridbeat.npu.graph.floats import NIBBLE, Reduction
from gridbeat.npu.graph.wide import Codes, Formula, Tensor, WideLayer, recipes
from gridbeat.npu.graph.wide.formulas import Number, nodes_of
from gridbeat.npu.legalise.tokens.expressions import (
    Attention,
    Expression,
    Fixed,
    Given,
    Mapped,
    Picked,
    Pooled,
    Stacked,
    Weighted,
    all_under,
    is_statistic,
)
from gridbeat.npu.legalise.tokens.masks import as_exponents
from gridbeat.npu.legalise.tokens.views import compact, distinct_rows
from gridbeat.npu.quantise import matrices
from gridbeat.options import Widths
from gridbeat.report import LayerKind

MOST_PARTS = 4
"""Into which a row is cut, where its channels are not all computed alike."""
Key = tuple[Expression, tuple[int, ...], bytes]


@dataclass(eq=False)
class _Product:
    """All the products of one operand. Its outputs are added as readers ask for them."""

    codes: Codes
    rows: Array
    """The operand's channels, as the codes have them."""
    first: Weighted
    outputs: list[tuple[Tensor, Weighted, Array]] = field(default_factory=list)


@dataclass(eq=False)
class _Layer:
    name: str
    kind: LayerKind
    operations: list[wide.Operation | _Product] = field(default_factory=list)


def _key(expression: Expression, channels: Array) -> Key:
    return expression, channels.shape, channels.astype(np.intp).tobytes()


def _whole(expression: Expression) -> Array:
    return np.arange(expression.width)[None]


class TokenLowering:
    """`samples` gives rows of a value of the float model, for 4-bit weights."""

    def __init__(
        self, results: Sequence[Expression], tokens: int, widths: Widths, samples: Mapping[str, Array]
    ) -> None:
        self._widths, self._samples, self._names = widths, samples, Names()
        expressions = all_under(results)
        self.attentions = [each for each in expressions if isinstance(each, Attention)]
        self.order = self.attentions[0].mask.order if self.attentions else np.arange(tokens)[None]
        self.received: dict[str, tuple[str, Array]] = {}
        """For each input of the graph, a value and the places in it, as (sequences, length, channels)."""
        self.sent: dict[Expression, list[tuple[str, Array]]] = {}
        """For each result, the graph's outputs and the channels that each has."""
        self._layers: list[_Layer] = []
        self._stored: dict[Key, Formula] = {}
        self._products: dict[Key, _Product] = {}
        self._product_of: dict[Expression, _Product] = {}
        self._attended: dict[Expression, Codes] = {}
        self._copies: dict[Expression, Weighted] = {}
        self._shared = _shared(expressions, results)
        self._stacked = _with_stacks(expressions)
        self._known: dict[Key, Formula] = {}
        self._loads: list[wide.Operation] = []
        self._stores: list[tuple[Tensor, Formula]] = []
        self._activation = ""
        read_as_floats = {
            *results,
            *(x for each in expressions if not isinstance(each, Weighted) for x in each.operands),
        }
        for expression in expressions:
            if isinstance(expression, Weighted):
                self._weigh(expression)
            elif isinstance(expression, Attention):
                self._attend(expression, expression in read_as_floats)
            if expression in results:
                self._send(expression)

    def layers(self) -> list[WideLayer]:
        operations = [each for layer in self._layers for each in layer.operations]
        roots = (root for each in operations if isinstance(each, wide.Rowwise) for root in each.roots)
        read = {*nodes_of(roots), *(each.input for each in operations if isinstance(each, wide.Send))}

        def finished(operation: wide.Operation | _Product) -> wide.Operation:
            if isinstance(operation, wide.Rowwise):
                return replace(operation, floats=tuple(each for each in operation.floats if each[0] in read))
            return self._linear(operation) if isinstance(operation, _Product) else operation

        return [
            WideLayer(layer.name, layer.kind, tuple(map(finished, layer.operations)))
            for layer in self._layers
            if all(each.outputs for each in layer.operations if isinstance(each, _Product))
        ]

    def _weigh(self, weighted: Weighted, kind: LayerKind = "dense") -> None:
        operand, channels = weighted.operands[0], _whole(weighted.operands[0])
        key = _key(operand.operands[0], operand.channels) if isinstance(operand, Picked) else _key(operand, channels)
        if key not in self._products:
            if isinstance(operand, Attention):
                codes, rows = self._attended[operand], channels[0]
            else:
                parts = self._parts([(operand, channels)])
                rows, (coded, operations) = (
                    np.concatenate(parts),
                    self._coded(operand, channels, parts, self._widths.digits),
                )
                codes, name = coded.output, self._activation or operand.name or f"{weighted.name}:input"
                self._layers.append(_Layer(name, "activation" if self._activation else "elementwise", [*operations]))
            self._products[key] = _Product(codes, rows, weighted)
            self._layers.append(_Layer(weighted.name, kind, [self._products[key]]))
        self._product_of[weighted] = self._products[key]

    def _attend(self, attention: Attention, as_floats: bool) -> None:
        operands = list(zip(attention.operands, attention.heads, strict=True))
        parts, width, digits = self._parts(operands[:2]), attention.heads[2].shape[1], self._widths.digits
        query, first = self._coded(*operands[0], parts, digits, attention.gain * recipes.LOG2_E)
        keys, second = self._coded(*operands[1], parts, 1)
        values, third = self._coded(*operands[2], [np.arange(width)], 1)
        kept, pairs = wide.Cache(keys.output, values.output), attention.mask.kind.pairs
        bias = None if pairs is None else as_exponents(pairs)
        output = self._attended[attention] = Codes(attention.name, (width,) * query.output.heads, digits=digits)
        self._layers += [
            _Layer(f"{attention.name}:heads", "elementwise", [*first, *second, *third]),
            _Layer(attention.name, "softmax", [wide.Remember(kept), wide.Attend(query.output, kept, output, bias)]),
        ]
        if as_floats:  # attention ends in codes, and only a product makes floats of those
            size = attention.width
            copy = Weighted(size, (attention,), lambda: np.eye(size, dtype=np.float32), name=f"{attention.name}:floats")
            self._copies[attention] = copy
            self._product_of[copy] = _Product(output, np.arange(size), copy)
            self._layers.append(_Layer(copy.name, "move", [self._product_of[copy]]))

    def _send(self, result: Expression) -> None:
        layer, self.sent[result] = _Layer(f"{result.name}:output", "move"), []
        for part in self._parts([(result, _whole(result))], equal=False):
            self._begin()
            formula, tensor = self._formula(result, part[None]), self._tensor("output", part[None])
            if isinstance(formula, Tensor) and isinstance(result, Weighted):
                tensor = formula
            else:
                others = (each for each in self._stores if each[1] is not formula)
                layer.operations += [*self._loads, wide.Rowwise((*others, (tensor, formula)))]
                layer.kind, self._stored[_key(result, part[None])] = "elementwise", tensor
            layer.operations.append(wide.Send(tensor))
            self.sent[result].append((tensor.name, part))
        self._layers.append(layer)

    def _parts(self, wishes: Sequence[tuple[Expression, Array]], equal: bool = True) -> list[Array]:
        """The places in a row, in sets whose channels are computed alike, such as the halves of a rotary embedding."""
        width = wishes[0][1].shape[1]
        routes = [route for wish in wishes for route in self._routes(*wish)]
        numbers = distinct_rows(np.concatenate(routes).T)[1] if routes else np.zeros(width, int)
        parts = [np.flatnonzero(numbers == number) for number in range(numbers.max() + 1)]
        if equal:
            size = np.gcd.reduce([len(part) for part in parts])
            parts = list(np.concatenate(parts).reshape(-1, size))
        if len(parts) > 2 * MOST_PARTS:
            raise Unsupported("its channels are joined from too many pieces")
        return parts

    def _routes(self, expression: Expression, channels: Array) -> list[Array]:
        """For each stack on the way, the operand from which each channel comes."""
        if expression not in self._stacked or _key(expression, channels) in self._stored:
            return []
        if isinstance(expression, Picked):
            return self._routes(expression.operands[0], expression.channels[channels])
        if not isinstance(expression, Stacked):
            return [route for operand in expression.operands for route in self._routes(operand, channels)]
        which, within = _unstacked(expression, channels)
        inner = (
            np.where(which == index, route, -1)
            for index, operand in enumerate(expression.operands)
            for route in self._routes(operand, np.where(which == index, within, 0))
        )
        return [which, *inner]

    def _begin(self) -> None:
        """Starts a `Rowwise`."""
        self._known, self._loads, self._stores, self._activation = {}, [], [], ""

    def _coded(
        self, expression: Expression, channels: Array, parts: Sequence[Array], digits: int, gain: float = 1.0
    ) -> tuple[wide.Coded, list[wide.Operation]]:
        self._begin()
        codes = Codes(expression.name, tuple(map(len, parts)), len(channels), digits)
        coded = recipes.coded(codes, *(self._by_channel(expression, channels[:, part]) for part in parts))
        coded = coded if gain == 1 else coded._replace(scale=coded.scale * gain)
        return coded, [*self._loads, wide.Rowwise(tuple(self._stores), (coded,))]

    def _tensor(self, name: str, channels: Array) -> Tensor:
        return Tensor(self._names.claim(name), channels.shape[-1], channels.shape[-2])

    def _by_channel(self, expression: Expression, channels: Array) -> Formula:
        if is_statistic(expression):
            raise Unsupported("it repeats one number along a row")
        return self._formula(expression, channels)

    def _formula(self, expression: Expression, channels: Array) -> Formula:
        key = _key(expression, channels)
        if key not in self._known:
            self._known[key] = formula = self._stored.get(key) or self._new_formula(expression, channels)
            if key not in self._stored and isinstance(expression, Weighted | Given | Fixed):
                self._stored[key] = formula
            elif key not in self._stored and expression in self._shared and not is_statistic(expression):
                self._stored[key] = tensor = self._tensor(expression.name, channels)
                self._stores.append((tensor, formula))
        return self._known[key]

    def _new_formula(self, expression: Expression, channels: Array) -> Formula:
        match expression:
            case Mapped():
                self._activation = expression.name if expression.activates else self._activation
                return expression.function(*(self._formula(operand, channels) for operand in expression.operands))
            case Picked():
                return self._formula(expression.operands[0], expression.channels[channels])
            case Stacked():
                which, within = _unstacked(expression, channels)
                if np.ptp(which):
                    raise Unsupported("its channels are joined from unlike pieces")
                return self._formula(expression.operands[which.flat[0]], within)
            case Pooled():
                return self._pooled(expression, channels)
            case Weighted():
                tensor = self._tensor(expression.name, channels)
                self._product_of[expression].outputs.append((tensor, expression, channels.ravel()))
                return tensor
            case Given():
                places = self._by_token(expression.places, channels)
                tensor = self._tensor(expression.value, places)
                self.received[tensor.name] = expression.value, places.reshape(*self.order.shape, -1)
                self._loads.append(wide.Receive(tensor))
                return tensor
            case Fixed():
                return self._fixed(expression, channels)
        return self._formula(self._copies[expression], channels)

    def _by_token(self, table: Array, channels: Array) -> Array:
        """(sequences, length, heads, width), with one head if all are alike."""
        own = table[:, channels]
        own = own[:, :1] if (own == own[:, :1]).all() else own
        return own[self.order if len(own) > 1 else np.zeros_like(self.order)]

    def _fixed(self, fixed: Fixed, channels: Array) -> Formula:
        if fixed.values.size == 1:
            return Number(fixed.values.item())
        values = np.broadcast_to(fixed.values, (len(fixed.values), fixed.width))
        if len(values) == 1 and len(compact(rows := values[0, channels])) == 1:
            return wide.Vector(channels.shape[1], lambda _: rows[0])
        table = self._by_token(values, channels)
        if not (table == table[0]).all():
            raise Unsupported("it has a constant that differs from sequence to sequence")
        tensor = self._tensor("table", table)
        self._loads.append(wide.Recall(tensor, lambda count: table[0, :count]))
        return tensor

    def _pooled(self, pooled: Pooled, channels: Array) -> Formula:
        members, width = pooled.groups[channels[:, 0]], channels.shape[1]
        count, rest = divmod(members.shape[1], width)
        if rest or count > MOST_PARTS or np.ptp(channels, axis=1).any():
            raise Unsupported("it reduces other channels than those that it is applied to")
        parts = [self._by_channel(pooled.operands[0], part) for part in np.split(members, count, 1)]
        if pooled.how == "max":
            return reduce(Formula.at_least, (part.reduce(Reduction.MAXIMUM) for part in parts))
        return reduce(
            Formula.__add__, (recipes.mean(part, count * width if pooled.how == "mean" else 1) for part in parts)
        )

    def _linear(self, product: _Product) -> wide.Linear:
        source, outputs = product.first.source, product.outputs
        bits = self._widths.weight_bits if source else 8
        has_bias = any(weighted.bias is not None for _, weighted, _ in outputs)

        def joined(of: Callable[[Weighted], Array | float]) -> Array:
            columns = (np.broadcast_to(of(weighted), weighted.width)[channels] for _, weighted, channels in outputs)
            return np.concatenate(list(columns), dtype=np.float32)

        @cache
        def matrix(_: int) -> wide.Matrix:
            weights = np.concatenate([weighted.weights()[:, channels] for _, weighted, channels in outputs], 1)
            weights = weights[product.rows] * joined(lambda weighted: weighted.gain)
            bias = joined(lambda weighted: 0 if weighted.bias is None else weighted.bias) if has_bias else None
            if bits == NIBBLE.bits:
                return matrices.in_4_bits(weights, bias, self._samples[source][:, product.rows], product.codes.parts)
            return matrices.in_8_bits(weights, bias)

        return wide.Linear(product.codes, tuple(tensor for tensor, _, _ in outputs), matrix, bits, has_bias)


def _unstacked(stacked: Stacked, channels: Array) -> tuple[Array, Array]:
    """Each channel's operand, and its number in that."""
    starts = np.cumsum([0, *(operand.width for operand in stacked.operands)])
    which = np.searchsorted(starts, channels, "right") - 1
    return which, channels - starts[which]


def _with_stacks(expressions: Sequence[Expression]) -> set[Expression]:
    found: set[Expression] = set()
    for each in expressions:
        if isinstance(each, Stacked) or (isinstance(each, Mapped | Picked) and found.intersection(each.operands)):
            found.add(each)
    return found


def _shared(expressions: Sequence[Expression], results: Sequence[Expression]) -> set[Expression]:
    """The arithmetic that several operations need, such as a residual. The first of them stores it."""
    needers: dict[Expression, set[int]] = defaultdict(set, {result: {result.serial} for result in results})
    shared: set[Expression] = set()
    for each in reversed(expressions):
        if isinstance(each, Weighted | Attention):
            needers[each] = {each.operands[0].serial if isinstance(each, Weighted) else each.serial}
        elif len(needers[each]) > 1 and isinstance(each, Mapped) and not is_statistic(each):
            shared.add(each)
            needers[each] = {min(needers[each])}
        for operand in each.operands:
            needers[operand] |= needers[each]
    return shared
