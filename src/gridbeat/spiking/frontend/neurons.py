"""NIR's neuron equations in discrete time."""

import math
from typing import Any

import numpy as np

from gridbeat.errors import ModelError
from gridbeat.spiking.frontend.structure import SPIKING, kind_of
from gridbeat.spiking.frontend.time_step import ROUNDING
from gridbeat.spiking.frontend.values import Shape, numbers, spread
from gridbeat.spiking.network import Array, Neurons


def discretise(name: str, node: Any, shape: Shape, dt: float) -> tuple[Neurons, Array]:
    """The node's constants by forward Euler, and the gain from its input to the current of `network.py`."""

    def field(key: str) -> Array:
        return spread(name, node, key, shape)

    def leaky(tau_key: str, gain_key: str) -> tuple[Array, Array]:
        """The share that a state loses in a step, and the share of its input that it gains."""
        tau, gain = (spread(name, node, key, shape, endless=True) for key in (tau_key, gain_key))
        # snnTorch writes a decay of 1 as an infinite tau and an infinite gain of tau / dt, which cancel.
        lossless = np.isinf(tau)
        if (lossless != np.isinf(gain)).any():
            raise ModelError(
                f"node '{name}': {tau_key} and {gain_key} must be finite numbers, or both infinite for no leak; "
                "correct them and export the network again"
            )
        loss = np.minimum(dt / tau, 1.0)
        return loss, np.multiply(loss, gain, out=np.ones_like(loss), where=~lossless)

    kind = kind_of(node)
    zero = np.zeros(math.prod(shape))
    if kind in ("I", "IF"):
        voltage_loss, current_loss, gain, leak = zero, zero + 1, dt * field("r"), zero
    elif kind in ("LI", "LIF"):
        (voltage_loss, gain), current_loss, leak = leaky("tau", "r"), zero + 1, field("v_leak")
    else:
        (voltage_loss, voltage_gain), (current_loss, current_gain) = leaky("tau_mem", "r"), leaky("tau_syn", "w_in")
        gain, leak = voltage_gain * current_gain, field("v_leak")
    threshold, reset = (field("v_threshold"), field("v_reset")) if kind in SPIKING else (zero + np.inf, zero)
    return Neurons(1 - current_loss, 1 - voltage_loss, zero, voltage_loss * leak, threshold, reset), gain


def gain_warnings(name: str, node: Any, dt: float) -> list[str]:
    """Where an exporter is known to write 1 for a gain that its framework does not run with."""
    kind = kind_of(node)
    if kind == "IF" and dt < 1 and (numbers(name, node, "r") == 1).all():
        return [
            f"Node '{name}' is an IF with r = 1, so a step adds only {dt:g} of its input. "
            "Exporters such as Sinabs mean it to run with --dt 1."
        ]
    if kind == "CubaLIF" and (numbers(name, node, "w_in", endless=True) == 1).all():
        share = float(np.max(dt / numbers(name, node, "tau_syn", endless=True)))
        if share < 1 - ROUNDING:
            return [
                f"Node '{name}' is a CubaLIF with w_in = 1, so a step adds at most {share:.2g} of its input to its "
                "current. Norse and Rockpool add all of it, and their exporters leave that out; for a network of "
                "theirs, set w_in = tau_syn / dt."
            ]
    return []


def summing(size: int) -> tuple[Neurons, Array]:
    """Read-outs with no memory, for an Output that is fed by linear nodes."""
    zero = np.zeros(size)
    return Neurons(zero, zero, zero, zero, zero + np.inf, zero), zero + 1
