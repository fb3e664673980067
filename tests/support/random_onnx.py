"""Seeded ONNX graphs of a few operators with random attributes. onnxruntime says what is valid, and each shape."""

import math

import numpy as np
from support.onnx_models import Net
from support.runtimes import run_onnxruntime

MICROSOFT = {"domain": "com.microsoft"}
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


class Grower:
    """Each method that takes (x, shape) adds one operator."""

    def __init__(self, net):
        self.net, self.rng = net, net.rng

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count).tolist()

    def some(self, **attributes):
        return {name: value for name, value in attributes.items() if self.rng.random() < 0.5}

    def axis(self, shape):
        return self.ints(-len(shape), len(shape) - 1)

    def axes(self, shape):
        chosen = self.rng.permutation(len(shape))[: self.ints(1, len(shape))]
        return [int(axis) - self.pick(0, len(shape)) for axis in chosen]

    def window(self, shape, dilates=True):
        rank = len(shape) - 2
        if self.rng.random() < 0.3:  # onnxruntime has no dilation beside automatic padding
            more = {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        else:
            more = self.some(pads=self.ints(0, 2, 2 * rank), **{"dilations": self.ints(1, 2, rank)} if dilates else {})
        return {"kernel_shape": self.ints(1, 4, rank), **self.some(strides=self.ints(1, 3, rank)), **more}

    def pool_window(self, shape, dilates=True):
        """onnxruntime shifts a SAME window that is smaller than its stride, against the specification."""
        window = self.window(shape, dilates) | self.some(ceil_mode=1)
        if "auto_pad" in window:
            window["kernel_shape"] = np.maximum(window["kernel_shape"], window.get("strides", 1)).tolist()
        return window

    def fitting_window(self, shape):
        """onnxruntime's quantised average divides by zero if its window is larger than its input."""
        window = self.pool_window(shape, False) | self.some(count_include_pad=1, channels_last=1)
        if np.greater(window["kernel_shape"], shape[1:-1] if "channels_last" in window else shape[2:]).any():
            raise ValueError("the window does not fit")
        return window

    def weights(self, *shape, summed):
        return self.net.random(*shape) / math.sqrt(summed)

    def conv(self, x, shape):
        window, groups = self.window(shape), self.pick(1, shape[1])
        depth, filters = shape[1] // groups, groups * self.ints(1, 3)
        weights = self.weights(
            filters, depth, *window["kernel_shape"], summed=depth * math.prod(window["kernel_shape"])
        )
        return self.net.Conv(x, weights, *self.pick([], [self.net.random(filters) / 4]), group=groups, **window)

    def conv_transpose(self, x, shape):
        window, groups = self.window(shape), self.pick(1, shape[1])
        strides = window.get("strides", [1] * (len(shape) - 2))
        window |= self.some(output_padding=[self.ints(0, stride - 1) for stride in strides])
        if "pads" not in window and self.rng.random() < 0.2:
            window["output_shape"] = np.multiply(shape[2:], strides).tolist()
        weights = self.weights(shape[1], self.ints(1, 3), *window["kernel_shape"], summed=shape[1])
        return self.net.ConvTranspose(x, weights, group=groups, **window)

    def pool(self, x, shape):
        if self.pick(0, 1):
            return self.net.MaxPool(x, **self.pool_window(shape, self.net.opset >= 10))
        return self.net.AveragePool(
            x, **self.pool_window(shape, self.net.opset >= 19), **self.some(count_include_pad=1)
        )

    def reduce(self, x, shape):
        op = self.pick("ReduceMean", "ReduceMax", "ReduceSum", "ReduceMin", "GlobalAveragePool", "GlobalMaxPool")
        if op.startswith("Global"):
            return getattr(self.net, op)(x)
        if self.net.opset >= (13 if op == "ReduceSum" else 18):
            return getattr(self.net, op)(
                x, *self.pick([], [self.axes(shape)]), **self.some(keepdims=0, noop_with_empty_axes=1)
            )
        return getattr(self.net, op)(x, **self.some(axes=self.axes(shape), keepdims=0))

    def function(self, x, shape):
        op = self.pick("Relu", "Sigmoid", "Tanh", "Abs", "Neg", "HardSwish", "Softplus", "Sin", "Erf", "Dropout")
        return getattr(self.net, op)(x)

    def shaped_function(self, x, shape):
        op, alpha = self.pick("LeakyRelu", "Elu", "HardSigmoid", "Selu", "Gelu"), self.pick(0.1, 0.5, 1.5, -0.3)
        more = {"approximate": "tanh"} if op == "Gelu" else {"alpha": alpha} | ({"beta": 0.3} if "Hard" in op else {})
        return getattr(self.net, op)(x, **self.some(**more))

    def clip(self, x, shape):
        if self.net.opset < 11:
            return self.net.Clip(x, **self.some(min=-0.7, max=1.2))
        return self.net.Clip(x, self.pick("", -0.7, 0.0), self.pick("", 1.2))

    def softmax(self, x, shape):
        return getattr(self.net, self.pick("Softmax", "Softmax", "LogSoftmax"))(x, **self.some(axis=self.axis(shape)))

    def arithmetic(self, x, shape):
        sizes = [self.pick(1, size) for size in shape][self.ints(0, len(shape)) :]
        constant = np.float32(self.rng.uniform(0.5, 2, sizes) * self.pick(1, -1))
        op = self.pick("Add", "Sub", "Mul", "Div", "PRelu", "Max", "Min", "Sum", "Mean")
        other = self.pick(constant, constant, self.net.Cos(x)) if op not in ("Div", "PRelu") else constant
        return getattr(self.net, op)(*self.pick([x, other], [x, other] if op in ("Div", "PRelu") else [other, x]))

    def batch_norm(self, x, shape):
        gain, variance = self.rng.uniform(0.5, 2, (2, shape[1]))
        bias, mean = self.net.random(2, shape[1]) / 2
        return self.net.BatchNormalization(x, gain, bias, mean, variance, **self.some(epsilon=0.3, momentum=0.5))

    def product(self, x, shape):
        if len(shape) != 2:
            batch = self.pick([], shape[-3:-2])
            return self.net.MatMul(x, self.weights(*batch, shape[-1], 3, summed=shape[-1]))
        given = self.some(transA=1, transB=1, alpha=0.5, beta=2.0)
        weights = self.weights(shape[0 if "transA" in given else 1], 4, summed=max(shape))
        return self.net.Gemm(x, weights.T.copy() if "transB" in given else weights, self.net.random(4) / 4, **given)

    def view(self, x, shape):
        return self.pick(
            lambda: self.net.Transpose(x, **self.some(perm=self.rng.permutation(len(shape)).tolist())),
            lambda: self.net.Flatten(x, **self.some(axis=self.axis(shape))),
            lambda: self.net.Reshape(x, [0, -1, shape[-1]]),
            lambda: self.net.Gather(x, self.rng.integers(-1, 2, self.pick((), 3, (2, 2))), axis=self.axis(shape)),
            lambda: self.net.Tile(x, self.ints(1, 2, len(shape))),
            lambda: self.net.Expand(x, [self.pick(2, 3) if size == 1 else 1 for size in shape]),
            lambda: self.net.Concat(x, self.net.Neg(x), axis=self.axis(shape)),
            lambda: self.net.Split(x, axis=self.axis(shape), outputs=2, **self.some(num_outputs=2))[self.pick(0, 1)],
            lambda: self.net.DepthToSpace(x, blocksize=2, **self.some(mode="CRD")),
            lambda: self.net.SpaceToDepth(x, blocksize=2),
        )()

    def slice(self, x, shape):
        axes = self.axes(shape)[:2]
        starts, ends = (self.ints(-9, 9, len(axes)) for _ in range(2))
        return self.net.Slice(x, starts, ends, axes, [self.pick(1, 2, -1, -3) for _ in axes])

    def pad(self, x, shape):
        given = self.some(mode=self.pick("constant", "reflect", "edge", "wrap"))
        lowest = -2 if given.get("mode", "constant") == "constant" else 0
        pads = [self.pick(0, self.ints(lowest, 2)) for _ in range(2 * len(shape))]
        if self.net.opset < 11:
            return self.net.Pad(x, pads=pads, **given, **self.some(value=0.5))
        return self.net.Pad(x, pads, self.pick("", 0.5, -1.0), **given)

    def resize(self, x, shape):
        given = self.some(mode=self.pick("nearest", "linear", "linear", "cubic"))
        scales = [1.0, 1.0, *(self.pick(0.5, 0.7, 1.0, 1.3, 2.0, 3.0) for _ in shape[2:])]
        if self.net.opset < 11:
            return (self.net.Resize if self.net.opset == 10 else self.net.Upsample)(x, scales, **given)
        given |= self.some(coordinate_transformation_mode=self.pick(*COORDINATES))
        given |= self.some(nearest_mode=self.pick("floor", "ceil", "round_prefer_ceil"))
        sizes, axes = [*shape[:2], *self.ints(1, 14, len(shape) - 2)], list(range(len(shape)))
        if self.net.opset >= 18 and self.pick(0, 1):
            axes = self.pick(axes[2:], axes[:1:-1], [-1])
            given |= {"axes": axes} | self.pick({}, {"antialias": 1}, {"keep_aspect_ratio_policy": "not_larger"}, {})
            if "keep_aspect_ratio_policy" in given:  # onnxruntime then ignores a negative axis
                given["axes"] = [axis % len(shape) for axis in axes]
        operands = self.pick([[scales[axis] for axis in axes]], [np.float32([]), [sizes[axis] for axis in axes]])
        return self.net.Resize(x, np.float32([]) if self.net.opset < 13 else "", *operands, **given)

    def recurrent(self, x, shape):
        op, size, direction = (
            self.pick("LSTM", "GRU", "RNN"),
            self.ints(2, 5),
            self.pick("forward", "reverse", "bidirectional"),
        )
        sides, rows = 1 + (direction == "bidirectional"), size * {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
        batch, depth = math.prod(shape[1:-1][1:]), shape[-1]
        x = self.net.Reshape(x, [-1, batch, depth])
        weights = [self.weights(sides, rows, count, summed=2 * count) for count in (depth, size)]
        optional = [
            (sides, 2 * rows),
            None,
            (sides, batch, size),
            *[(sides, batch, size), (sides, 3 * size)] * (op == "LSTM"),
        ]
        operands = [self.pick("", self.net.random(*each) / 2) if each else "" for each in optional]
        given = self.some(clip=1.5, **{"linear_before_reset": 1} if op == "GRU" else {})
        results = getattr(self.net, op)(
            x, *weights, *operands, hidden_size=size, direction=direction, outputs=2 + (op == "LSTM"), **given
        )
        return self.pick(*results)

    def quantised(self, x, shape):
        dtype = self.pick(np.int8, np.uint8)
        first, second = ([scale, dtype(self.ints(-9, 9) + 128 * (dtype == np.uint8))] for scale in (0.03, 0.04))
        codes = self.net.QuantizeLinear(x, *first)
        result = self.pick(
            lambda: self.net.QLinearSigmoid(codes, *first, 0.005, dtype(0), **MICROSOFT),
            lambda: self.net.QLinearLeakyRelu(codes, *first, *second, alpha=0.3, **MICROSOFT),
            lambda: self.net.QLinearAdd(codes, *first, codes, *second, 0.08, second[1], **MICROSOFT),
            lambda: self.net.QLinearAveragePool(codes, *first, *second, **self.fitting_window(shape), **MICROSOFT),
            lambda: self.net.QLinearMatMul(
                codes,
                *first,
                self.rng.integers(0, 60, (shape[-1], 3)).astype(dtype),
                self.pick(0.01, [0.01, 0.02, 0.005]),
                dtype(30),
                *second,
            ),
        )()
        return self.net.DequantizeLinear(result, *second)


GROWTHS = [
    name
    for name, method in vars(Grower).items()
    if callable(method) and method.__code__.co_varnames[1:3] == ("x", "shape")
]


def random_graph(folder, seed):
    """The file, samples for it, and onnxruntime's output."""
    net = Net(folder, seed=seed)
    grower = Grower(net)
    net.opset = grower.pick(9, 10, 11, 13, 13, 17, 18, 19, 20, 21, 22)
    shape = [1, *grower.ints(1, 8, grower.pick(1, 2, 3, 3, 3, 3))]
    x, (samples,), expected, wanted = net.input(*shape), net.samples(), None, grower.ints(1, 4)
    while wanted:
        nodes, constants = len(net.nodes), len(net.constants)
        try:
            y = getattr(grower, grower.pick(*GROWTHS))(x, shape)
            (runs,) = run_onnxruntime(net.save(y), samples, whole=True)
            usable = runs.ndim > 1 and 0 < runs.size < 20_000 and 0.1 < runs.std() < 10
        except Exception:  # onnxruntime refuses it, or the shape does not suit the operator
            usable = False
        if usable:
            x, shape, expected, wanted = y, list(runs.shape[1:]), runs, wanted - 1
        else:
            del net.nodes[nodes:], net.constants[constants:]
    return net.save(x), samples, expected[:, 0] if shape[0] == 1 else expected
