"""Goes through a network's actions in order, and follows every value that it can as a view."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from gridbeat.npu.frontend import actions
from gridbeat.npu.frontend.actions import Action, Outline, Permute, Reshape, Take, readers_of
from gridbeat.npu.frontend.network import REAL_TYPES, Unsupported
from gridbeat.npu.graph import Array
from gridbeat.npu.graph.wide import Formula
from gridbeat.npu.legalise.tokens import arithmetic
from gridbeat.npu.legalise.tokens.arithmetic import Operand, Outside, add, combined, mapped, multiply
from gridbeat.npu.legalise.tokens.attention import Scores, swapped
from gridbeat.npu.legalise.tokens.expressions import (
    NOTHING,
    Attention,
    Given,
    Weighted,
    is_statistic,
    picked,
)
from gridbeat.npu.legalise.tokens.masks import Trials
from gridbeat.npu.legalise.tokens.views import Region, View, along, concatenated
from gridbeat.npu.quantise.masks import MASKED

BINARY: dict[str, Callable[[Formula, Formula], Formula]] = {
    "Add": add,
    "Sum": add,
    "Sub": Formula.__sub__,
    "Mul": multiply,
    "Div": multiply,
    "Max": Formula.at_least,
    "Min": Formula.at_most,
}
UNARY: dict[str, Callable[[Formula], Formula]] = {
    "Neg": lambda x: x * -1,
    "Sqrt": arithmetic.root,
    "Exp": arithmetic.exponential,
}
NORMS = {"LayerNormalization": True, "RMSNormalization": False, "SimplifiedLayerNormalization": False}
"""Whether each takes the mean away."""


class Trace:
    def __init__(self, outline: Outline) -> None:
        self._outline, self._values = outline, outline.network.values
        self._readers, self._trials = readers_of(outline.actions), Trials(outline.network)
        self.views: dict[str, View] = {}
        self.depths: dict[str, int] = {}
        """For each value, how many segments must have run before the host has it."""
        self.refusals: dict[Action, str] = {}
        """Why an action is not followed."""
        self._scores: dict[str, Scores] = {}
        self._entered: dict[str, View] = {}
        self._masks: dict[Region, tuple[object, ...]] = {}
        self._in_rows = self._read_in_rows()
        for action in outline.actions:
            self._follow(action)

    def _read_in_rows(self) -> set[str]:
        """The values that reach a product or a norm through arithmetic alone, so that their last axis is channels."""
        names: set[str] = set()
        for action in reversed(self._outline.actions):
            shape = self._values[action.output].shape
            if isinstance(action, actions.Dense) or action.node.op in NORMS:
                names.add(action.inputs[0])
            elif action.output in names and (
                action.node.op in BINARY
                or isinstance(action, actions.Function)
                or self._outline.changes_nothing(action)
            ):
                names.update(name for name in action.inputs if self._values[name].shape == shape)
        return names

    def _follow(self, action: Action) -> None:
        depth = max((self.depths.get(name, 0) for name in action.inputs), default=0)
        self.depths |= dict.fromkeys(action.outputs, depth)
        try:
            values = [self._values[name] for name in (*action.inputs, action.output)]
            if not all(value.static and 0 not in value.shape for value in values):
                raise Unsupported("its shapes depend on the data")
            if action.node in self._outline.network.hosted or any(self._readers[name] for name in action.outputs[1:]):
                raise Unsupported("the chip has no such operator")
            if self._scores.keys() & action.inputs:
                result = self._on_scores(action)
            elif values[-1].dtype in REAL_TYPES:
                result = self._on_tokens(action)
            else:
                raise Unsupported("its result is not real")
        except Unsupported as reason:
            self.refusals[action] = str(reason)
            return
        if isinstance(result, Scores):
            self._scores[action.output] = result
            return
        assert result.shape == values[-1].shape, f"{action.node} is not of its inferred shape"
        alone = self._outline.only_reader(action.output, self._readers) is not None
        self.views[action.output] = replace(result, private=result.private and alone)
        self.depths[action.output] = result.region.depth + 1

    def _view(self, name: str) -> View:
        if name not in self.views:
            raise Unsupported("its operand is not a row of channels for each token")
        return self.views[name]

    def _enter(self, name: str, depth: int = 0) -> View:
        depth, value = max(depth, self.depths.get(name, 0)), self._values[name]
        if value.constant or value.dtype not in REAL_TYPES:
            raise Unsupported("its operand is not a tensor of reals")
        if name not in self._entered or self._entered[name].region.depth != depth:
            self._entered[name] = View.entering(name, depth, value.shape)
        return self._entered[name]

    def _rows(self, name: str) -> View:
        """With channels along its last axis. A value that is not so in its segment starts another."""
        view = self.views.get(name)
        return view if view and view.has_all_tokens and view.token.shape[-1] == 1 else self._enter(name)

    def _constant(self, name: str) -> Array:
        value = self._values[name]
        if not value.constant:
            raise Unsupported(f"its input '{name}' is not a constant")
        return value.array()

    def _operands(self, action: Action, names: list[str]) -> list[Operand]:
        """Views in the latest segment that any of them needs."""
        views = {name: view for name in names if (view := self.views.get(name) or self._entered.get(name))}
        depth = max(views[name].region.depth if name in views else self.depths.get(name, 0) for name in names)
        views = {name: view for name, view in views.items() if view.region.depth == depth}
        if not views and action.output in self._in_rows:
            shape = self._values[action.output].shape
            own = (name for name in names if self._values[name].shape == shape and not self._values[name].constant)
            views = {name: self._enter(name, depth) for name in own}
        if not views:
            raise Unsupported("its operands are not rows of channels for each token")
        return [
            views.get(name) or (self._constant(name) if self._values[name].constant else Outside(name, value.shape))
            for name, value in ((name, self._values[name]) for name in names)
        ]

    def _operand(self, action: Action) -> View:
        (view,) = self._operands(action, action.inputs[:1])
        assert isinstance(view, View)
        return view

    def _on_tokens(self, action: Action) -> View | Scores:
        node, shape = action.node, self._values[action.output].shape
        match action:
            case actions.Function():
                return self._activated(action)
            case actions.Rearrange():
                return self._view(action.inputs[0]).reindexed(*action.reindexings, Reshape(shape))
            case actions.Concat():
                return self._concatenated(action)
            case actions.Dense():
                return self._weighted(action)
            case actions.Convolve():
                return self._patches(action)
            case actions.Product() if min(len(self._values[name].shape) for name in action.inputs) > 1:
                return Scores(self._view(action.inputs[0]), swapped(self._view(action.inputs[1])), shape)
            case actions.Reduce(axes=(axis,)):
                name = action.inputs[0]
                starts = name in self._in_rows or (axis == len(shape) - 1 and action.how == "mean")
                view = self._rows(name) if starts and axis == len(self._values[name].shape) - 1 else self._view(name)
                return arithmetic.pooled(node.name, action.how, view, axis).reindexed(Reshape(shape))
            case actions.Normalise(axes=(axis,)):
                return arithmetic.softmax(node.name, self._view(action.inputs[0]), axis)
            case actions.Scale(only_clamps=True) if node.op not in BINARY:
                return mapped(node.name, lambda x: _clamped(x, action.low, action.high), self._operand(action), True)
        if node.op in BINARY:
            return self._binary(action)
        if node.op in UNARY:
            return mapped(node.name, UNARY[node.op], self._operand(action))
        if node.op == "Reciprocal":
            return arithmetic.reciprocal(node.name, self._operand(action))
        if (
            node.op == "Pow"
            and self._constant(node.inputs[1]).size == 1
            and self._values[node.inputs[0]].shape == shape
        ):
            name = node.inputs[0]
            view = self._rows(name) if name in self._in_rows else self._operand(action)
            return arithmetic.powered(node.name, view, self._constant(node.inputs[1]).item())
        if node.op in NORMS:
            return self._normalised(action)
        if node.op == "Attention":
            return self._attention(action)
        if node.op == "RotaryEmbedding":
            return self._rotated(action)
        raise Unsupported("the float units have no such operator")

    def _activated(self, action: actions.Function) -> View:
        nodes = self._outline.network.needed_for([action.output], frozenset(action.inputs))
        by_tanh = action.name == "gelu" and any(node.op == "Tanh" for node in nodes)
        function = arithmetic.ACTIVATIONS["gelu_by_tanh" if by_tanh else action.name]
        return mapped(action.node.name, lambda x: function(x, action.alpha, action.beta), self._operand(action), True)

    def _binary(self, action: Action) -> View:
        node = action.node
        first, *rest = self._operands(action, node.inputs)
        if len(rest) != 1:
            raise Unsupported("it does not have two operands")
        second, function = rest[0], BINARY[node.op]
        if node.op == "Div" and isinstance(second, Outside):
            raise Unsupported("its divisor comes from the host")
        if isinstance(second, np.ndarray) and node.op in ("Div", "Sub"):
            second, function = (1 / second, multiply) if node.op == "Div" else (-second, add)
        elif isinstance(second, View) and node.op == "Div":
            second = arithmetic.reciprocal(node.name, second)
        return combined(node.name, function, first, second)

    def _normalised(self, action: Action) -> View:
        node, view = action.node, self._rows(action.inputs[0])
        if node.attributes.get("axis", -1) % len(view.shape) != len(view.shape) - 1:
            raise Unsupported("it normalises over several axes")
        view = arithmetic.normalised(node.name, view, node.attributes.get("epsilon", 1e-5), NORMS[node.op])
        for function, name in zip((multiply, add), node.inputs[1:], strict=False):
            view = combined(node.name, function, view, self._constant(name)) if name else view
        return view

    def _weighted(self, action: actions.Dense) -> View:
        name, shape = action.inputs[0], self._values[action.output].shape
        rank, outputs = len(self._values[name].shape), len(action.weights.data)
        if action.summed_axis != rank - 1 or action.axis != len(shape) - 1 or len(shape) != rank:
            raise Unsupported("it does not multiply along the last axis")
        view = self._rows(name)
        if len(view.rows_along(-1)[0]) > 1 or is_statistic(view.expression):
            view = self._enter(name)
        operand = picked(view.expression, view.rows_along(-1)[0][0])
        product = Weighted(
            outputs, (operand,), lambda: action.weights.values(np.float32).T, name, name=action.node.name
        )
        return View(product, view.region, shape, view.token, along(np.arange(outputs), -1, rank), private=True)

    def _patches(self, action: actions.Convolve) -> View:
        """A convolution that cuts a model's input into patches is a product, with a token for each."""
        name, sliding, filters = action.inputs[0], action.sliding, len(action.weights.data)
        (count, channels, *sizes), kernel = self._values[name].shape, action.weights.data.shape[2:]
        cuts = tuple(sliding.stride) == tuple(sliding.extent) == kernel and not any((*sliding.before, *sliding.after))
        if not cuts or math.prod(kernel) == 1 or action.groups > 1 or action.transposed or self.depths.get(name):
            raise Unsupported("it is a convolution")
        grid = self._values[action.output].shape[2:]
        elements = np.arange(count * channels * math.prod(sizes)).reshape(count, channels, *sizes)
        elements = elements[tuple(map(slice, (count, channels, *np.multiply(grid, kernel))))]
        elements = elements.reshape(
            count, channels, *(size for pair in zip(grid, kernel, strict=True) for size in pair)
        )
        axes = range(elements.ndim)
        places = elements.transpose(*axes[::2], *axes[1::2]).reshape(count * math.prod(grid), -1)
        product = Weighted(
            filters,
            (Given(places.shape[1], (), name, places),),
            lambda: action.weights.values(np.float32).reshape(filters, -1).T,
            bias=np.broadcast_to(action.bias, filters),
            name=action.node.name,
        )
        last = len(grid) + 1
        view = View.of_rows(product, 0, (count, *grid, filters)).reindexed(Permute((0, last, *range(1, last))))
        return replace(view, private=True)

    def _concatenated(self, action: actions.Concat) -> View:
        own = [name for name in action.inputs if not self._values[name].constant]
        if len(own) == len(action.inputs):
            return concatenated([self._view(name) for name in own], action.axis)
        view, shape = self._view(own[0]), self._values[action.output].shape
        product = view.expression
        if len(own) > 1 or not isinstance(product, Weighted) or not isinstance(given := product.operands[0], Given):
            raise Unsupported("it joins tokens")
        if view.token.shape[-1] > 1 or not np.array_equal(view.rows_along(-1)[0], [np.arange(shape[-1])]):
            raise Unsupported("it joins tokens")
        # Constant tokens, such as a class token, enter as patches of zeros, and a table then gives them their values.
        tokens, table = [], []
        for name in action.inputs:
            size = self._values[name].shape
            tokens.append(np.broadcast_to(view.token if name in own else NOTHING, (*size[:-1], 1)))
            bias = 0 if product.bias is None else product.bias
            table.append(np.zeros(size) if name in own else self._constant(name) - bias)
        token = np.concatenate(tokens, action.axis).reshape(-1, 1)
        padded = replace(given, places=np.where(token == NOTHING, NOTHING, given.places[token[:, 0]]))
        view = View.of_rows(replace(product, operands=(padded,), source=""), view.region.depth, shape)
        return combined(action.node.name, add, view, np.concatenate(table, action.axis))

    def _heads(self, name: str, count: int | None) -> View:
        """As (sequences, heads, tokens, channels)."""
        if len(self._values[name].shape) == 4:
            return self._rows(name) if name in self.views else self._view(name)
        view = self._rows(name)
        assert count
        return view.reindexed(Reshape((*view.shape[:2], count, view.shape[2] // count)), Permute((0, 2, 1, 3)))

    def _like(self, view: View, name: str) -> View:
        """The reverse of `_heads`."""
        shape = self._values[name].shape
        return view if len(shape) == 4 else view.reindexed(Permute((0, 2, 1, 3)), Reshape(shape))

    def _attention(self, action: Action) -> View:
        node, given = action.node, action.node.attributes
        known = {"q_num_heads", "kv_num_heads", "scale", "is_causal", "qk_matmul_output_mode", "softmax_precision"}
        if any(node.inputs[4:]) or any(value for name, value in given.items() if name not in known):
            raise Unsupported("it has a cache, a cap or a window")
        query = self._heads(node.inputs[0], given.get("q_num_heads"))
        keys, values = (self._heads(name, given.get("kv_num_heads")) for name in node.inputs[1:3])
        repeat = Take(1, np.arange(query.shape[1]) // (query.shape[1] // keys.shape[1]))
        gain = given.get("scale", query.shape[-1] ** -0.5)
        scores = Scores(query, keys.reindexed(repeat), (*query.shape[:-1], keys.shape[2]), gain)
        if mask := node.input(3):
            if self._values[self._from_inputs(mask)].shape[-1:] != scores.shape[-1:]:
                raise Unsupported("its mask is shorter than its keys")
            scores = scores.hidden(mask, False) if self._values[mask].dtype == "bool" else scores.plus(mask)
        scores = replace(scores.in_order() if given.get("is_causal") else scores, stage="weights", name=node.name)
        return self._like(self._attended(scores, values.reindexed(repeat)), action.output)

    def _rotated(self, action: Action) -> View:
        node, given = action.node, action.node.attributes
        view = self._heads(node.inputs[0], given.get("num_heads"))
        cos, sin = (self._constant(name) for name in node.inputs[1:3])
        if node.input(3):
            cos, sin = (table[self._constant(node.inputs[3])] for table in (cos, sin))
        if given.get("rotary_embedding_dim", 0) not in (0, view.shape[-1]):
            raise Unsupported("it turns only a part of each head")
        channels = np.arange(view.shape[-1])
        pairs = channels.reshape(-1, 2).T if given.get("interleaved") else channels.reshape(2, -1)
        low, high = (replace(view, private=False).reindexed(Take(3, half)) for half in pairs)
        halves = [
            combined(node.name, lambda a, b, cos, sin: a * cos + b * sin, *pair, cos[:, None], sign * sin[:, None])
            for pair, sign in (((low, high), -1), ((high, low), 1))
        ]
        return self._like(concatenated(halves, 3).reindexed(Take(3, np.argsort(pairs, None))), action.output)

    def _from_inputs(self, mask: str) -> str:
        if self.depths.get(mask):
            raise Unsupported("its mask depends on the tokens' values")
        return mask

    def _attended(self, scores: Scores, values: View) -> View:
        view = scores.attended(values, self._outline.network, self._trials)
        assert isinstance(view.expression, Attention)
        shared = view.expression.mask.shared_part
        if self._masks.setdefault(view.region, shared) != shared:
            raise Unsupported("its mask is not that of the attention before it")
        return view

    def _on_scores(self, action: Action) -> View | Scores:
        node, shape = action.node, self._values[action.output].shape
        names = action.inputs if isinstance(action, actions.Rearrange | actions.Function) else node.inputs
        place = max(index for index, name in enumerate(names) if name in self._scores)
        scores, others = self._scores[names[place]], [*names[:place], *names[place + 1 :]]
        match action:
            case actions.Rearrange(reindexings=()):
                return scores.reshaped(shape)
            case actions.Product() if place == 0 and len(self._values[others[0]].shape) > 1:
                return self._attended(scores, self._view(others[0]))
            case actions.Normalise() if action.axes == (len(shape) - 1,) and scores.stage == "scores":
                return replace(scores, stage="weights", name=node.name)
        if shape != scores.shape or isinstance(action, actions.Function):
            raise Unsupported("it is no step of attention")
        if node.op == "IsNaN" and scores.stage == "weights":
            return replace(scores, stage="is not a number")
        if node.op == "Add":
            return scores.plus(self._from_inputs(others[0]))
        if node.op == "Mul" or (node.op == "Div" and place == 0):
            factor = self._constant(others[0])
            if factor.size == 1 and 0 < factor.item() < math.inf:
                return scores.times(factor.item() if node.op == "Mul" else 1 / factor.item())
        if node.op == "Where" and place and np.ptp(np.nan_to_num(fill := self._constant(others[1]))) == 0:
            test = self._scores.get(others[0])
            # PyTorch zeroes the weights of a query that sees no key. The chip's are never NaN.
            if test and (test.stage, scores.stage, test.query, place) == (
                "is not a number",
                "weights",
                scores.query,
                2,
            ):
                return scores
            if fill.max() <= -MASKED:
                return scores.hidden(self._from_inputs(others[0]), place == 2)
        raise Unsupported("it is no step of attention")


def _clamped(x: Formula, low: float, high: float) -> Formula:
    bounds = (Formula.at_least, low), (Formula.at_most, high)
    return reduce(lambda x, bound: bound[0](x, bound[1]) if math.isfinite(bound[1]) else x, bounds, x)
