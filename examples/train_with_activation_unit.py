"""Trains a small network on three spirals, with the activation unit in the forward and the backward pass.

Weights and matrix products are floats. Every activation, the softmax, and all their gradients are the unit's codes.
"""

from itertools import pairwise

import numpy as np

from gridbeat.activation import ActivationUnit

UNIT = ActivationUnit()
CLASSES = 3
SIZES = (2, 32, 32, CLASSES)
LEARNING_RATES = {"sigmoid": 1.0, "tanh": 0.2, "relu": 0.2, "leaky_relu": 0.2, "elu": 0.2}
MOMENTUM = 0.9
BATCH = 64


def spirals(count, random):
    labels = random.integers(CLASSES, size=count)
    radius = random.uniform(0.2, 2.0, count)
    angle = 2 * np.pi * labels / CLASSES + 2 * radius + random.normal(0, 0.2, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1), labels


def forward(layers, modes, x):
    """The output, and each layer's input and codes, which the backward pass needs."""
    saved = []
    for (weights, bias), mode in zip(layers, modes, strict=True):
        codes = UNIT.encode(x @ weights + bias)
        saved.append((x, codes))
        x = UNIT.decode(UNIT.forward(mode, codes))
    return x, saved


def backward(layers, modes, saved, gradient):
    """The gradients of each layer's weights and bias, averaged over the batch."""
    gradients = []
    for (weights, _), mode, (x, codes) in reversed(list(zip(layers, modes, saved, strict=True))):
        gradient = UNIT.decode(UNIT.backward(mode, codes, UNIT.encode(gradient)))
        gradients.insert(0, (x.T @ gradient / len(x), gradient.mean(axis=0)))
        gradient = gradient @ weights.T
    return gradients


def train(mode, steps=1000, seed=0):
    """Accuracy on fresh points, before and after training with `mode` in the hidden layers."""
    random = np.random.default_rng(seed)
    modes = (mode, mode, "softmax")
    layers = [(random.normal(0, np.sqrt(2 / rows), (rows, cols)), np.zeros(cols)) for rows, cols in pairwise(SIZES)]
    parameters = [array for layer in layers for array in layer]
    velocities = [np.zeros_like(array) for array in parameters]
    test_points, test_labels = spirals(2000, random)

    def accuracy():
        return np.mean(forward(layers, modes, test_points)[0].argmax(axis=1) == test_labels)

    before = accuracy()
    for _ in range(steps):
        points, labels = spirals(BATCH, random)
        probabilities, saved = forward(layers, modes, points)
        gradients = backward(layers, modes, saved, probabilities - np.eye(CLASSES)[labels])  # of the squared error
        for array, velocity, gradient in zip(parameters, velocities, sum(gradients, ()), strict=True):
            velocity[...] = MOMENTUM * velocity + gradient
            array -= LEARNING_RATES[mode] * velocity
    return before, accuracy()


if __name__ == "__main__":
    for name in LEARNING_RATES:
        print("{:<11} accuracy {:.1%} -> {:.1%}".format(name, *train(name)))
