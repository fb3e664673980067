"""Trains the demo's image classifier in NumPy, on shapes that it draws, and writes it as ONNX.

    python examples/train_shapes.py src/gridbeat/demo

Each part of the network is there for one of the chip's mechanisms: depthwise layers for the chains, a layer of
16 pixels and 192 filters for packed allocation, and ELU and softmax for the activation unit.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

SIZE = 32
GREYS = 16
BATCH = 32
TEST_SAMPLES = 64


def polygon(u, v, sides):
    angles = 2 * np.pi * np.arange(sides) / sides
    return np.max([u * np.cos(angle) + v * np.sin(angle) for angle in angles], axis=0)


# Each gives roughly the distance of a point from the shape's edge, negative inside.
SHAPES = {
    "disc": lambda u, v: np.hypot(u, v) - 0.9,
    "ring": lambda u, v: abs(np.hypot(u, v) - 0.8) - 0.17,
    "square": lambda u, v: polygon(u, v, 4) - 0.75,
    "frame": lambda u, v: abs(polygon(u, v, 4) - 0.68) - 0.15,
    "triangle": lambda u, v: polygon(u, v, 3) - 0.55,
    "cross": lambda u, v: np.maximum(np.minimum(abs(u), abs(v)) - 0.2, polygon(u, v, 4) - 1),
    "crescent": lambda u, v: np.maximum(np.hypot(u, v) - 0.95, 0.8 - np.hypot(u - 0.5, v)),
    "bars": lambda u, v: np.maximum(abs(abs(u) - 0.5) - 0.18, abs(v) - 0.85),
}


def draw(count, random):
    """Noisy (count, height, width, 1) images of shapes of any size, place and angle, and their classes."""
    labels = random.permutation(count) % len(SHAPES)
    images = []
    for distance in np.array(list(SHAPES.values()))[labels]:
        y, x = np.indices((SIZE, SIZE)) - SIZE / 2 + random.uniform(-4, 4, (2, 1, 1))
        radius, angle = random.uniform(7, 12), random.uniform(0, 2 * np.pi)
        turned = (x + 1j * y) * np.exp(1j * angle) / radius
        cover = np.clip(0.5 - radius * distance(turned.real, turned.imag), 0, 1)
        images.append(random.uniform(0.05, 0.35) + random.uniform(0.35, 0.6) * cover + random.normal(0, 0.06, x.shape))
    greys = np.round(np.clip(images, 0, 1) * (GREYS - 1)) / (GREYS - 1)
    return greys[..., None].astype(np.float32), labels


class Convolution:
    """A square kernel with the padding that keeps the size, then a bias. Weights are (taps, inputs, outputs)."""

    def __init__(self, name, inputs, outputs, random, kernel=1, stride=1, depthwise=False):
        self.name, self.kernel, self.stride, self.depthwise = name, kernel, stride, depthwise
        shape = kernel**2, 1 if depthwise else inputs, outputs
        spread = np.sqrt((1 if depthwise else 2) / (shape[0] * shape[1]))
        self.parameters = [random.normal(0, spread, shape).astype(np.float32), np.zeros(outputs, np.float32)]

    def taps(self, padded):
        reach = padded.shape[1] - self.kernel + 1
        starts = itertools.product(range(self.kernel), repeat=2)
        return [padded[:, y : y + reach : self.stride, x : x + reach : self.stride] for y, x in starts]

    def forward(self, x):
        weights, bias = self.parameters
        self.padded = np.pad(x, [(0, 0), *[(self.kernel // 2,) * 2] * 2, (0, 0)])
        taps = self.taps(self.padded)
        if self.depthwise:
            return sum(tap * weight for tap, weight in zip(taps, weights, strict=True)) + bias
        self.windows = np.concatenate(taps, axis=-1)
        return np.tensordot(self.windows, weights.reshape(-1, len(bias)), 1) + bias

    def backward(self, gradient):
        weights = self.parameters[0]
        if self.depthwise:
            of_weights = np.array([np.einsum("bhwc,bhwc->c", tap, gradient) for tap in self.taps(self.padded)])
            of_taps = (gradient * weight for weight in weights)
        else:
            of_weights = np.tensordot(self.windows, gradient, ([0, 1, 2], [0, 1, 2]))
            of_taps = np.moveaxis(np.tensordot(gradient, weights, (3, 2)), 3, 0)
        self.gradients = [of_weights.reshape(weights.shape), gradient.sum(axis=(0, 1, 2))]
        of_padded = np.zeros_like(self.padded)
        for tap, part in zip(self.taps(of_padded), of_taps, strict=True):
            tap += part
        inside = slice(self.kernel // 2, of_padded.shape[1] - self.kernel // 2)
        return of_padded[:, inside, inside]

    def export(self, source):
        weights, bias = self.parameters
        kernels = weights.transpose(2, 1, 0).reshape(len(bias), -1, self.kernel, self.kernel)
        constants = [
            numpy_helper.from_array(kernels, f"{self.name}.w"),
            numpy_helper.from_array(bias, f"{self.name}.b"),
        ]
        window = {"strides": [self.stride] * 2, "pads": [self.kernel // 2] * 4, "kernel_shape": [self.kernel] * 2}
        inputs, group = [source, *(constant.name for constant in constants)], len(bias) if self.depthwise else 1
        return helper.make_node("Conv", inputs, [self.name], self.name, group=group, **window), constants


class Function:
    """The ONNX operator Relu, Elu or GlobalAveragePool."""

    parameters = gradients = ()

    def __init__(self, name, operator):
        self.name, self.operator = name, operator

    def forward(self, x):
        if self.operator == "Relu":
            self.slope = x > 0
            return x * self.slope
        if self.operator == "Elu":
            self.slope = np.exp(np.minimum(x, 0))
            return np.maximum(x, self.slope - 1)
        self.slope = np.full_like(x, 1 / (x.shape[1] * x.shape[2]))
        return x.mean(axis=(1, 2), keepdims=True)

    def backward(self, gradient):
        return gradient * self.slope

    def export(self, source):
        return helper.make_node(self.operator, [source], [self.name], self.name), []


def build(random):
    layers = [Convolution("stem", 1, 16, random, kernel=3), Function("relu0", "Relu")]
    for block, (inputs, outputs, stride) in enumerate([(16, 32, 2), (32, 32, 1), (32, 64, 2), (64, 192, 2)], 1):
        layers += [
            Convolution(f"depthwise{block}", inputs, inputs, random, kernel=3, stride=stride, depthwise=True),
            Convolution(f"pointwise{block}", inputs, outputs, random),
            Function(f"relu{block}", "Relu") if block < 4 else Function("elu", "Elu"),
        ]
    return [*layers, Function("average", "GlobalAveragePool"), Convolution("classifier", 192, len(SHAPES), random)]


def probabilities(layers, x):
    for layer in layers:
        x = layer.forward(x)
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def train(layers, steps, random):
    """Adam on the cross-entropy, with new images at every step."""
    parameters = [parameter for layer in layers for parameter in layer.parameters]
    means, squares = ([np.zeros_like(parameter) for parameter in parameters] for _ in range(2))
    for step in range(1, steps + 1):
        x, y = draw(BATCH, random)
        gradient = probabilities(layers, x)
        gradient[np.arange(BATCH), 0, 0, y] -= 1
        for layer in reversed(layers):
            gradient = layer.backward(gradient)
        gradients = [gradient for layer in layers for gradient in layer.gradients]
        rate = 0.006 * min(step / 100, 1) * (1 - step / (steps + 1))
        for parameter, gradient, mean, square in zip(parameters, gradients, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            parameter -= rate * mean / (np.sqrt(square) + 1e-8)


def export(layers):
    nodes, constants, source = [], [], "image"
    for layer in layers:
        node, own = layer.export(source)
        nodes, constants, source = [*nodes, node], constants + own, layer.name
    nodes += [
        helper.make_node("Flatten", [source], ["logits"], "flatten"),
        helper.make_node("Softmax", ["logits"], ["probabilities"], "softmax"),
    ]
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["samples", 1, SIZE, SIZE])
    result = helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["samples", len(SHAPES)])
    graph = helper.make_graph(nodes, "shapes", [image], [result], constants, f"Classes: {', '.join(SHAPES)}")
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where shapes.onnx and shapes.npz go")
    parser.add_argument("--steps", type=int, default=1500)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    layers = build(random)
    train(layers, options.steps, random)
    x, y = draw(1000, np.random.default_rng(1))
    print(f"accuracy on {len(y)} new images: {np.mean(probabilities(layers, x).argmax(axis=-1).ravel() == y):.1%}")
    onnx.save(export(layers), options.folder / "shapes.onnx")
    np.savez_compressed(options.folder / "shapes.npz", x=x[:TEST_SAMPLES].transpose(0, 3, 1, 2), y=y[:TEST_SAMPLES])


if __name__ == "__main__":
    main()
