"""NIR's neuron equations in discrete time."""

import math
from numbers import Real
from typing import Any

import numpy as np

from gridbeat.errors import InputError, ModelError
from gridbeat.spiking.importer.structure import SPIKING, kind_of
from gridbeat.spiking.importer.values import Shape, numbers, spread
from gridbeat.spiking.network import Array, Neurons

TIME_CONSTANTS = ("tau", "tau_mem", "tau_syn")
ROUNDING = 1e-5
"""Files hold float32, so a time constant that was meant to equal dt may be this much under it."""


def choose_dt(nodes: dict[str, Any], dt: float | None) -> float:
    """`dt` if the graph can run with it. Only a graph that does not depend on it gets a default."""
    constants = [
        (float(numbers(name, node, field).min()), name, field)
        for name, node in nodes.items()
        for field in TIME_CONSTANTS
        if hasattr(node, field)
    ]
    if constants and min(constants)[0] <= 0:
        value, name, field = min(constants)
        raise ModelError(f"node '{name}': {field} is {value:g}, but a time constant must be positive")
    if dt is None:
        for name, node in nodes.items():
            if kind_of(node) == "Delay" and ((delay := numbers(name, node, "delay")) % 1 * (delay > 0)).any():
                constants.append((float(delay[delay > 0].min()), name, "delay"))
        if not constants:
            return 1.0
        value, name, field = min(constants)
        raise InputError(
            f"node '{name}' has a time constant ({field} = {value:.4g} s), and NIR does not state the time step. "
            f"Give the step that the network was trained with; try --dt {_suggest_dt(nodes, value):g}"
        )
    if not isinstance(dt, Real) or not 0 < dt < math.inf:
        raise InputError(f"--dt must be a positive number of seconds, not {dt!r}")
    if constants and dt > min(constants)[0] * (1 + ROUNDING):
        value, name, field = min(constants)
        raise InputError(
            f"--dt {dt:g} is larger than {field} = {value:.4g} s of node '{name}', which would overshoot in each step; "
            f"try --dt {_suggest_dt(nodes, value):g}"
        )
    return float(dt)


def _suggest_dt(nodes: dict[str, Any], shortest: float) -> float:
    # snnTorch writes r = tau / dt, which gives its step away.
    for node in nodes.values():
        tau = getattr(node, "tau", getattr(node, "tau_mem", None))
        if tau is not None and (np.asarray(node.r) > 1).all():
            steps = np.ravel(tau / np.asarray(node.r))
            rounded = float(f"{steps[0]:.1g}")
            if np.allclose(steps, rounded, rtol=1e-4, atol=0) and rounded <= shortest * (1 + ROUNDING):
                return rounded
    return 10.0 ** math.floor(math.log10(shortest / 10) + ROUNDING)


def discretise(name: str, node: Any, shape: Shape, dt: float) -> tuple[Neurons, Array]:
    """The node's constants by forward Euler, and the gain from its input to the current of `network.py`."""

    def field(key: str) -> Array:
        return spread(name, node, key, shape)

    def share_lost(key: str) -> Array:
        return np.minimum(dt / field(key), 1.0)

    kind = kind_of(node)
    zero = np.zeros(math.prod(shape))
    if kind in ("I", "IF"):
        voltage_loss, current_loss, gain, leak = zero, zero + 1, dt * field("r"), zero
    elif kind in ("LI", "LIF"):
        voltage_loss, current_loss, leak = share_lost("tau"), zero + 1, field("v_leak")
        gain = voltage_loss * field("r")
    else:
        voltage_loss, current_loss, leak = share_lost("tau_mem"), share_lost("tau_syn"), field("v_leak")
        gain = voltage_loss * field("r") * current_loss * field("w_in")
    threshold, reset = (field("v_threshold"), field("v_reset")) if kind in SPIKING else (zero + np.inf, zero)
    return Neurons(1 - current_loss, 1 - voltage_loss, zero, voltage_loss * leak, threshold, reset), gain


def summing(size: int) -> tuple[Neurons, Array]:
    """Read-outs with no memory, for an Output that is fed by linear nodes."""
    zero = np.zeros(size)
    return Neurons(zero, zero, zero, zero, zero + np.inf, zero), zero + 1
