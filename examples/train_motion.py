"""Makes the spiking network that `gridbeat demo` runs, and its samples.

A bright disc drifts across an 8x8 event camera in one of eight directions, among noise events. A recurrent layer of
LIF neurons learns the direction by backpropagation through time with a surrogate gradient. The data are generated
here, so the labels are exact.

    python examples/train_motion.py src/gridbeat/demo
"""

import sys
from pathlib import Path

import nir
import numpy as np

SIDE, STEPS, DIRECTIONS, HIDDEN = 8, 24, 8, 32
DT, TAU = 1e-3, 5e-3
KEEP = 1 - DT / TAU
UPDATES, BATCH, LEARNING_RATE, SPIKE_COST = 1200, 48, 0.01, 2e-3


def recordings(random, count):
    """Events as [sample, step, off or on, y, x], and each sample's direction."""
    direction = random.integers(DIRECTIONS, size=count)
    angle = (direction + random.uniform(-0.2, 0.2, count)) * 2 * np.pi / DIRECTIONS
    velocity = random.uniform(0.2, 0.35, count) * np.exp(1j * angle)
    middle = random.uniform(2, SIDE - 3, count) + 1j * random.uniform(2, SIDE - 3, count)
    centre = middle[:, None] + velocity[:, None] * (np.arange(STEPS + 1) - STEPS / 2)
    pixel = np.arange(SIDE) + 1j * np.arange(SIDE)[:, None]
    lit = np.abs(pixel - centre[..., None, None]) < random.uniform(1.3, 2.2, (count, 1, 1, 1))
    events = np.stack([lit[:, :-1] & ~lit[:, 1:], ~lit[:, :-1] & lit[:, 1:]], axis=2)
    return (events | (random.random(events.shape) < 0.005)).astype(np.uint8), direction.astype(np.uint8)


def forward(drive, recurrent):
    """A layer's voltages before reset and its spikes, each [step, sample, neuron]."""
    voltages, spikes = np.zeros_like(drive), np.zeros_like(drive)
    voltage = fired = np.zeros_like(drive[0])
    for step in range(STEPS):
        voltage = voltages[step] = KEEP * voltage * (1 - fired) + drive[step] + fired @ recurrent
        fired = spikes[step] = voltage > 1
    return voltages, spikes


def backward(voltages, spikes, upstream, recurrent):
    """The gradient with respect to a layer's drive."""
    gradient, later = np.zeros_like(voltages), np.zeros_like(voltages[0])
    for step in reversed(range(STEPS)):
        slope = 1 / (1 + 4 * np.abs(voltages[step] - 1)) ** 2
        later = gradient[step] = (upstream[step] + later @ recurrent.T) * slope + KEEP * (1 - spikes[step]) * later
    return gradient


def gradients(weights, events, direction):
    into, around, out = weights
    none = np.zeros((DIRECTIONS, DIRECTIONS))
    x = events.reshape(len(events), STEPS, -1).swapaxes(0, 1).astype(float)
    hidden_voltages, hidden = forward(x @ into, around)
    voltages, answers = forward(hidden @ out, none)
    odds = np.exp(answers.sum(0))
    error = odds / odds.sum(1, keepdims=True) - np.eye(DIRECTIONS)[direction]
    at_answers = backward(voltages, answers, np.broadcast_to(error, answers.shape), none)
    at_hidden = backward(hidden_voltages, hidden, at_answers @ out.T + SPIKE_COST, around)
    pairs = (x, at_hidden), (hidden[:-1], at_hidden[1:]), (hidden, at_answers)
    return [np.tensordot(source, gradient, ((0, 1), (0, 1))) for source, gradient in pairs]


def train(random):
    shapes = (2 * SIDE * SIDE, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, DIRECTIONS)
    weights = [random.normal(0.02, spread, shape) for spread, shape in zip((0.3, 0.05, 0.2), shapes, strict=True)]
    means, squares = ([np.zeros(shape) for shape in shapes] for _ in range(2))
    for update in range(UPDATES):
        step = gradients(weights, *recordings(random, BATCH))
        for weight, mean, square, gradient in zip(weights, means, squares, step, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            weight -= LEARNING_RATE * (1 - update / UPDATES) * mean / (np.sqrt(square) + 1e-8)
    return weights


def as_graph(weights):
    def lif(size):
        ones = np.ones(size, np.float32)
        return nir.LIF(tau=TAU * ones, r=TAU / DT * ones, v_leak=0 * ones, v_threshold=ones)

    into, around, out = (nir.Linear(weight.T.astype(np.float32)) for weight in weights)
    shape = np.array([2, SIDE, SIDE])
    chain = {
        "events": nir.Input(shape),
        "flatten": nir.Flatten({"input": shape}, start_dim=0),
        "into": into,
        "hidden": lif(HIDDEN),
        "out": out,
        "answer": lif(DIRECTIONS),
        "direction": nir.Output(np.array([DIRECTIONS])),
    }
    edges = [*zip(chain, list(chain)[1:], strict=False), ("hidden", "around"), ("around", "hidden")]
    return nir.NIRGraph({**chain, "around": around}, edges)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    random = np.random.default_rng(0)
    nir.write(folder / "motion.nir", as_graph(train(random)), compression=None)
    x, y = recordings(random, 64)
    np.savez_compressed(folder / "motion.npz", x=x, y=y)
