"""Elementwise operators, reductions and norms, on views."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gridbeat.npu.frontend.network import Shape, Unsupported
from gridbeat.npu.graph import Array
from gridbeat.npu.graph.floats import Function
from gridbeat.npu.graph.wide import Formula, recipes
from gridbeat.npu.legalise.tokens.expressions import Expression, Fixed, Given, Mapped, Pooled, Weighted, picked
from gridbeat.npu.legalise.tokens.views import View, compact, distinct_rows


class Outside(NamedTuple):
    """A value that the segment does not compute."""

    name: str
    shape: Shape


Operand = View | Outside | Array


def add(a: Formula, b: Formula) -> Formula:
    return a + b


def multiply(a: Formula, b: Formula) -> Formula:
    return a * b


def root(x: Formula) -> Formula:
    return x * x.apply(Function.RSQRT)


def exponential(x: Formula) -> Formula:
    return (x * recipes.LOG2_E).apply(Function.EXP2)


def _hard_sigmoid(x: Formula, alpha: float, beta: float) -> Formula:
    return (x * alpha + beta).at_least(0).at_most(1)


ACTIVATIONS: dict[str, Callable[[Formula, float, float], Formula]] = {
    "sigmoid": lambda x, alpha, beta: recipes.sigmoid(x if alpha == 1 else x * alpha),
    "tanh": lambda x, alpha, beta: recipes.tanh(x),
    "leaky_relu": lambda x, alpha, beta: x.at_most(0) * alpha + x.at_least(0),
    "elu": lambda x, alpha, beta: (exponential(x.at_most(0)) - 1) * alpha + x.at_least(0),
    "hard_sigmoid": _hard_sigmoid,
    "silu": lambda x, alpha, beta: x * recipes.sigmoid(x if alpha == 1 else x * alpha),
    "hard_swish": lambda x, alpha, beta: x * _hard_sigmoid(x, alpha, beta),
    "gelu": lambda x, alpha, beta: recipes.gelu(x),
    "gelu_by_tanh": lambda x, alpha, beta: recipes.gelu(x, tanh_form=True),
}
"""As `frontend.functions` defines them."""


def mapped(name: str, function: Callable[..., Formula], view: View, activates: bool = False) -> View:
    expression = Mapped(view.expression.width, (view.expression,), function, activates, name=name)
    return replace(view, expression=expression, private=False)


def combined(name: str, function: Callable[..., Formula], *operands: Operand) -> View:
    """They broadcast against each other, and at least one is a view."""
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    views = [each.of_rank(len(shape)) for each in operands if isinstance(each, View)]
    first = views[0]
    if any(view.region != first.region or not np.array_equal(view.token, first.token) for view in views):
        raise Unsupported("it works across tokens")
    if shape != np.broadcast_shapes(*(view.shape for view in views)):
        raise Unsupported("it spreads a token over another tensor")
    keys = np.broadcast_arrays(*(view.channel for view in views))
    rows, numbers = distinct_rows(np.stack(keys, -1).reshape(-1, len(views)))
    result = View(first.expression, first.region, shape, first.token, numbers.astype(np.int32).reshape(keys[0].shape))
    width, picks = len(rows), (picked(view.expression, channels) for view, channels in zip(views, rows.T, strict=True))
    expressions: list[Expression] = []
    for operand in operands:
        if isinstance(operand, View):
            expressions.append(next(picks))
        elif isinstance(operand, Outside):
            expressions.append(Given(width, (), operand.name, _places(operand.shape, result, width)))
        else:
            values = operand.ravel()[_places(operand.shape, result, width)] if operand.size > 1 else operand
            expressions.append(Fixed(width, (), values.reshape(-1, min(width, values.size))))
    if first.private and (folded := _folded(function, expressions)):
        return replace(result, expression=folded, private=True)
    return replace(result, expression=Mapped(width, tuple(expressions), function, name=name))


def _places(shape: Shape, view: View, width: int) -> Array:
    """For each token and channel of the view, the element that it meets of a value of this shape."""
    elements = np.arange(math.prod(shape)).reshape((1,) * (len(view.shape) - len(shape)) + shape)
    by_token = any(own > 1 and tokens > 1 for own, tokens in zip(elements.shape, view.token.shape, strict=True))
    token, channel, elements = np.broadcast_arrays(view.token if by_token else 0, view.channel, elements)
    places = np.zeros((view.region.tokens if by_token else 1, width), np.intp)
    places[token, channel] = elements
    if not np.array_equal(places[token, channel], elements):
        raise Unsupported("it spreads a token over another tensor")
    return places


def _folded(function: Callable[..., Formula], operands: Sequence[Expression]) -> Weighted | None:
    """A product takes a gain and a bias for each channel at no cost."""
    if function not in (add, multiply):
        return None
    product, constant = sorted(operands, key=lambda each: isinstance(each, Fixed))
    if not isinstance(product, Weighted) or not isinstance(constant, Fixed) or len(constant.values) > 1:
        return None
    values = np.broadcast_to(constant.values[0], product.width)
    if function is add:
        return replace(product, bias=values if product.bias is None else product.bias + values)
    return replace(product, gain=product.gain * values, bias=None if product.bias is None else product.bias * values)


def reciprocal(name: str, view: View) -> View:
    inner = view.expression
    if isinstance(inner, Mapped) and inner.function is root:
        return mapped(name, lambda x: x.apply(Function.RSQRT), replace(view, expression=inner.operands[0]))
    return mapped(name, lambda x: x.apply(Function.RECIPROCAL), view)


def powered(name: str, view: View, exponent: float) -> View:
    if exponent < 0:
        return reciprocal(name, powered(name, view, -exponent))
    powers = {0.5: root, 1: lambda x: x, 2: lambda x: x * x, 3: lambda x: x * x * x}
    if exponent not in powers:
        raise Unsupported(f"it raises to the power of {exponent:g}")
    return mapped(name, powers[exponent], view)


def pooled(name: str, how: str, view: View, axis: int) -> View:
    """The axis stays, with a size of 1."""
    groups, numbers = view.rows_along(axis)
    shape = tuple(1 if index == axis % len(view.shape) else size for index, size in enumerate(view.shape))
    expression = Pooled(len(groups), (view.expression,), how, groups, name=name)
    return View(expression, view.region, shape, view.token, compact(numbers.astype(np.int32)))


def normalised(name: str, view: View, epsilon: float, centred: bool) -> View:
    view = replace(view, private=False)
    if centred:
        view = combined(name, Formula.__sub__, view, pooled(name, "mean", view, -1))
    variance = pooled(name, "mean", powered(name, view, 2), -1)
    return combined(name, multiply, view, mapped(name, lambda x: (x + epsilon).apply(Function.RSQRT), variance))


def softmax(name: str, view: View, axis: int) -> View:
    powers = combined(name, lambda x, most: exponential(x - most), view, pooled(name, "max", view, axis))
    return combined(name, multiply, powers, reciprocal(name, pooled(name, "sum", powers, axis)))
