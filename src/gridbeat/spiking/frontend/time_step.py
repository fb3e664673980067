"""Checking the time step against a graph's time constants, and suggesting one."""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import lambertw

from gridbeat.errors import InputError, ModelError
from gridbeat.spiking.frontend.frameworks import Framework
from gridbeat.spiking.frontend.structure import kind_of
from gridbeat.spiking.frontend.values import numbers

TIME_CONSTANTS = ("tau", "tau_mem", "tau_syn")
ROUNDING = 1e-5
"""Files hold float32, so a time constant that was meant to equal dt may be this much under it."""


def choose_dt(nodes: dict[str, Any], dt: float | None, framework: Framework) -> float:
    """`dt` if the graph can run with it. With no framework, only a graph that does not depend on it has a default."""
    dt = framework.dt if dt is None else dt
    constants = [
        (value, name, field)
        for name, node in nodes.items()
        for field in TIME_CONSTANTS
        if hasattr(node, field) and (value := float(numbers(name, node, field, endless=True).min())) < math.inf
    ]
    # snnTorch clamps a decay above 1, which it exports as a negative time constant.
    if constants and min(constants)[0] <= 0 and (framework.decay != "clamped" or min(constants)[0] == 0):
        value, name, field = min(constants)
        raise ModelError(
            f"node '{name}': {field} is {value:g}, but a time constant must be positive. "
            "If the network is snnTorch's, give --framework snntorch, which clamps alpha and beta to at most 1"
        )
    if dt is None:
        for name, node in nodes.items():
            if kind_of(node) == "Delay" and ((delay := numbers(name, node, "delay")) % 1 * (delay > 0)).any():
                constants.append((float(delay[delay > 0].min()), name, "delay"))
        if not constants:
            return 1.0
        value, name, field = min(constants)
        raise InputError(
            f"node '{name}' has a time constant ({field} = {value:.4g} s), and NIR does not state the time step. "
            f"Name the exporter with --framework, or give the step that the network was trained with; "
            f"try --dt {_suggested(nodes, value):g}"
        )
    if not isinstance(dt, Real) or not 0 < dt < math.inf:
        raise InputError(f"--dt must be a positive number of seconds, not {dt!r}")
    if constants and framework.decay == "euler" and dt > min(constants)[0] * (1 + ROUNDING):
        value, name, field = min(constants)
        raise InputError(
            f"--dt {dt:g} is larger than {field} = {value:.4g} s of node '{name}', which would overshoot in each step; "
            f"try --dt {_suggested(nodes, value):g}"
        )
    return float(dt)


def _suggested(nodes: dict[str, Any], shortest: float) -> float:
    for name, node in nodes.items():
        for step in _steps_given_away(name, node):
            if step <= shortest * (1 + ROUNDING):
                return step
    # No neuron remembers for seconds: such time constants count steps, as Sinabs' do.
    return 1.0 if shortest >= 1 else 10.0 ** math.floor(math.log10(shortest / 10) + ROUNDING)


def _steps_given_away(name: str, node: Any) -> list[float]:
    """snnTorch writes r = tau / dt, and Rockpool r = exp(-dt / tau) * tau / dt. A round solution is their step."""
    field = next((field for field in ("tau", "tau_mem") if hasattr(node, field)), None)
    if field is None:
        return []
    tau, r = (numbers(name, node, key, endless=True).astype(np.float64).ravel() for key in (field, "r"))
    leaks = np.isfinite(tau)
    if tau.shape != r.shape or not leaks.any() or not (r[leaks] >= 1).all() or (r[leaks] == 1).all():
        return []
    tau, r = tau[leaks], r[leaks]
    solutions = [(steps, float(f"{steps[0]:.1g}")) for steps in (tau / r, tau * lambertw(1 / r).real)]
    return [rounded for steps, rounded in solutions if rounded and np.allclose(steps, rounded, rtol=1e-4, atol=0)]
