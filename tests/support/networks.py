"""Seeded random layers, small networks and awkward chips, as integer graphs."""

import numpy as np

from gridbeat.chip import load_chip
from gridbeat.fixedpoint import Rounding, split_factor
from gridbeat.npu import graph
from gridbeat.npu.compiler import Options

OPTIONS = [
    Options(allocation, depthwise)
    for allocation in ("packed", "balanced", "even")
    for depthwise in (None, "interleaved", "spaced", "dense")
]


def chip(processors, rows, cols, port, dram, buffer_kib=64, **more):
    """A small chip. `more` takes further keys of [memory]."""
    keys = {"npu.processors": processors, "npu.rows": rows, "npu.cols": cols, "npu.activation_lanes": 2}
    memory = {"port_bytes": port, "dram_bytes": dram, "buffer_kib": buffer_kib, "accumulator_kib": 1, **more}
    return load_chip("tiny", {**keys, **{f"memory.{key}": value for key, value in memory.items()}})


AWKWARD_CHIPS = {
    "one PE": chip(1, 1, 1, 1, 1),
    "3x7": chip(3, 3, 7, 4, 8),
    "wide port": chip(2, 9, 3, 16, 4),
    "many processors": chip(13, 4, 4, 8, 32),
    "tiny buffer": chip(3, 5, 4, 4, 16, buffer_kib=1),
    "small buffer": chip(2, 16, 6, 16, 16, buffer_kib=12),
    "tiny": load_chip("tiny"),
    "edge": load_chip("edge"),
    "server": load_chip("server"),
}


def random_chip(rng):
    cols, port = int(rng.choice([1, 2, 3, 4, 5, 7, 8, 16])), int(rng.choice([1, 2, 4, 8, 16, 32]))
    slot_bytes = max(port, -(-cols // port) * port)
    return chip(
        processors=int(rng.choice([1, 2, 3, 4, 6, 9])),
        rows=int(rng.choice([1, 2, 3, 5, 9, 16, 20])),
        cols=cols,
        port=port,
        dram=int(rng.choice([1, 4, 16, 128])),
        buffer_kib=max(int(rng.choice([1, 2, 4, 16, 256])), slot_bytes // 4),
        row_kib=int(rng.choice([1, 3])),
        accumulator_kib=int(rng.choice([1, 4])),
    )


class Builder:
    """Each method appends a layer of random shape that reads `x`, and returns its output."""

    KINDS = ("conv", "depthwise", "grouped", "dense", "matmul", "pool", "pointwise", "softmax", "copy", "swap")

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.layers, self.inputs, self.constants = [], [], {}
        self.count = 0

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def values(self, shape):
        return self.rng.integers(-128, 128, shape, dtype=np.int8)

    def tensor(self, shape):
        self.count += 1
        return graph.Tensor(f"t{self.count}", tuple(map(int, shape)), 1.0, self.between(-20, 20))

    def input(self, shape):
        self.inputs.append(self.tensor(shape))
        return self.inputs[-1]

    def other(self, shape):
        """A second operand: a constant or an input."""
        if self.pick(True, False):
            return self.input(shape)
        tensor = self.tensor(shape)
        self.constants[tensor.name] = self.values(shape)
        return tensor

    def requantise(self, output, spread, per_channel=True):
        """Brings sums of about `spread` into range, so that few outputs are clamped."""
        size = output.channels if per_channel else None
        multiplier, shift = split_factor(self.rng.uniform(20, 60, size) / spread)
        bias = self.rng.integers(-int(spread) // 2, int(spread) // 2 + 1, size)
        if not per_channel:
            multiplier, shift, bias = int(multiplier), int(shift), int(bias)
        low, high = self.pick((-128, 127), (-128, 127), (-50, 90))
        return graph.Requantise(multiplier, shift, bias, output.zero_point, low, high, self.pick(*Rounding))

    def add(self, kind, operation, macs=0):
        self.layers.append(graph.Layer(f"{kind}{len(self.layers)}", kind, (operation,), macs))
        return operation.output

    def window(self, x, inside=False):
        """A window and the output's size. With `inside`, every output has a tap in the input."""
        axes = []
        for size in x.shape[1:3]:
            kernel, stride = self.pick(1, 1, 2, 3, 3, 3, 5, 7), self.pick(1, 1, 1, 2, 2, 3)
            dilation = 1 if inside and size < 3 else self.pick(1, 1, 1, 2, 3)
            extent = (kernel - 1) * dilation + 1
            most = extent - 1 if inside else extent
            before, after = self.pick((0, 0), (extent // 2,) * 2, (self.between(0, most), self.between(0, most)))
            if size + before + after < extent:
                before, after = extent // 2, extent // 2
            axes.append((kernel, stride, dilation, before, (size + before + after - extent) // stride + 1))
        *window, size = zip(*axes, strict=True)
        return graph.Window(*window), size

    def convolve(self, x, filters, groups=1, window=None, size=None):
        if window is None:
            window, size = self.window(x)
        output = self.tensor((x.shape[0], *size, filters))
        weights = self.values((filters, *window.kernel, x.channels // groups))
        requantise = self.requantise(output, 5000 * np.sqrt(weights[0].size))
        conv = graph.Conv(x, output, window, weights, requantise, groups, self.pick(0, 0, self.between(-9, 9)))
        kind = "depthwise" if groups == x.channels > 1 else "conv"
        return self.add(kind, conv, output.pixels * weights.size)

    def conv(self, x):
        return self.convolve(x, self.pick(1, 2, 3, 8, self.between(1, 40)))

    def depthwise(self, x):
        return self.convolve(x, x.channels * self.pick(1, 1, 1, 2, 3), x.channels)

    def grouped(self, x):
        groups = self.pick(*[count for count in range(1, x.channels + 1) if x.channels % count == 0])
        return self.convolve(x, groups * self.pick(1, 2, 4, 5), groups)

    def dense(self, x):
        window, size = self.pick((graph.Window(), x.shape[1:3]), (graph.Window(x.shape[1:3]), (1, 1)))
        return self.convolve(x, self.between(1, 70), 1, window, size)

    def matmul(self, x):
        left = x.view(x.shape[0], 1, x.shape[1] * x.shape[2])
        right = self.other((x.shape[0], 1, x.channels, self.between(1, 40)))
        output = self.tensor((*left.shape[:3], right.channels))
        requantise = self.requantise(output, 5000 * np.sqrt(x.channels), self.pick(True, False))
        return self.add(
            "dense", graph.MatMul(left, right, output, requantise), output.pixels * x.channels * right.channels
        )

    def pool(self, x):
        window, size = self.pick(self.window(x, inside=True), (graph.Window(x.shape[1:3]), (1, 1)))
        output = self.tensor((x.shape[0], *size, x.channels))
        maximum, divide = self.pick((True, False), (False, True), (False, False))
        requantise = graph.Requantise(rounding=Rounding.AWAY) if divide else self.requantise(output, 200, False)
        return self.add("pool", graph.Pool(x, output, window, maximum, self.between(-9, 9), requantise, divide))

    def pointwise(self, x):
        terms = []
        for index in range(self.between(1, 3)):
            shape = (*(self.pick(size, size, 1) for size in x.shape[:3]), x.channels)
            operand = self.pick(x, None) if index else x
            operand = operand or self.other(shape)
            multiplier, shift = map(int, split_factor(self.rng.uniform(10, 40) / 2**graph.TERM_SHIFT))
            function = self.pick(None, None, "sigmoid", "tanh", "relu", "leaky_relu", "elu")
            merge = self.pick(*list(graph.Merge)[: 4 if index == 1 else 3])
            limits = self.between(-99, 99), -3000, 4000
            terms.append(graph.Term(operand, operand.zero_point, merge, multiplier, shift, *limits, function, 0.25))
        output = self.tensor(x.shape)
        spread = 4e6 if any(term.merge is graph.Merge.MULTIPLY for term in terms[1:]) else 2000
        requantise = self.requantise(output, spread, self.pick(True, False))
        return self.add("elementwise", graph.Pointwise(tuple(terms), output, requantise))

    def softmax(self, x):
        output = self.tensor(x.shape)
        multiplier, shift = map(int, split_factor(self.rng.uniform(20, 300) / 2**graph.TERM_SHIFT))
        requantise = graph.Requantise(1 << 30, 32, zero_point=-128)
        return self.add("softmax", graph.Softmax(x, output, multiplier, shift, requantise))

    def copy(self, x):
        """Some channels of x, perhaps mirrored, enlarged or padded, beside those of another tensor."""
        images, height, width, channels = x.shape
        scale, pad, flip = self.pick(1, 1, 2), self.pick(0, 0, 1), self.pick(1, -1)
        first = self.between(0, channels - 1)
        count, more = self.between(1, channels - first), self.pick(0, self.between(1, 20))
        rows, columns = height + 2 * pad, width * scale + 2 * pad
        output = self.tensor((images, rows, columns, count + more))
        axes = (
            graph.Axis(images, height * width, rows * columns),
            graph.Axis(height, width, columns),
            graph.Axis(width, flip, scale),
            graph.Axis(scale, 0, 1),
        )
        corners = (width - 1) * (flip < 0), pad * columns + pad
        pieces = [graph.Piece(x, axes, count, self.requantise(output, 60, False), *corners, first, more)]
        if more:
            whole = (graph.Axis(output.pixels, 1, 1),)
            pieces.append(graph.Piece(self.other((*output.shape[:3], more)), whole, more, graph.Requantise()))
        return self.add("move", graph.Copy(tuple(pieces), output, 7 if pad else None))

    def swap(self, x):
        rows = x.view(x.shape[0], 1, x.shape[1] * x.shape[2])
        return self.add("move", graph.Swap(rows, self.tensor((x.shape[0], 1, x.channels, rows.shape[2]))))

    def function(self, x):
        output = self.tensor(x.shape)
        if self.pick(True, False):
            return self.add("activation", graph.Lookup(x, output, self.values(256)))
        multiplier, shift = map(int, split_factor(20 / 2**graph.TERM_SHIFT))
        function = self.pick("tanh", "leaky_relu")
        term = graph.Term(x, x.zero_point, graph.Merge.ADD, multiplier, shift, 0, -3000, 4000, function, 0.25)
        return self.add("activation", graph.Pointwise((term,), output, self.requantise(output, 1000, False)))

    def same_size(self, x, filters, groups=1):
        """A convolution that keeps its input's height and width."""
        kernel = self.pick(1, 3, 3, 5) if groups > 1 else self.pick(1, 1, 3)
        window = graph.Window((kernel, kernel), before=(kernel // 2,) * 2)
        return self.convolve(x, filters, groups, window, x.shape[1:3])

    def residual(self, x):
        """Perhaps widens and filters x, and then adds x to that."""
        y = x
        if self.pick(True, False):
            y = self.same_size(x, x.channels * self.between(1, 3))
            y = self.same_size(y, y.channels, y.channels)
        y = self.same_size(y, x.channels)
        factors = [map(int, split_factor(self.rng.uniform(0.1, 0.5))) for _ in range(2)]
        both = self.pick((x, y), (y, x))
        terms = [graph.Term(t, t.zero_point, graph.Merge.ADD, *f) for t, f in zip(both, factors, strict=True)]
        output = self.tensor(x.shape)
        return self.add("elementwise", graph.Pointwise(tuple(terms), output, self.requantise(output, 2e7, False)))

    def branches(self, x):
        """Concatenates the channels of several convolutions of x."""
        parts = [self.same_size(x, self.pick(4, 8, 16, self.between(1, 20))) for _ in range(self.between(2, 3))]
        output = self.tensor((*x.shape[:3], sum(part.channels for part in parts)))
        whole, pieces = (graph.Axis(x.pixels, 1, 1),), []
        for part in parts:
            requantise, first = self.requantise(output, 60, False), sum(piece.channels for piece in pieces)
            pieces.append(graph.Piece(part, whole, part.channels, requantise, target_channel=first))
        return self.add("move", graph.Copy(tuple(pieces), output))

    def finish(self, *outputs):
        """The segment, and random values for its inputs."""

        def ports(tensors):
            return tuple(graph.Port(t.name, t.shape, "int8", t, t.shape, (0, 1, 2, 3)) for t in tensors)

        segment = graph.ChipSegment(ports(self.inputs), ports(outputs), tuple(self.layers), self.constants)
        return segment, {tensor.name: self.values(tensor.shape) for tensor in self.inputs}


def random_network(seed, kinds=Builder.KINDS, depth=None, size=12):
    """A segment of up to four layers, and values for its inputs. The last layer's output is one, and often another."""
    builder = Builder(seed)
    channels = builder.pick(1, 3, 4, 8, 16, builder.between(1, 40))
    x = builder.input((builder.pick(1, 1, 1, 2, 3), builder.between(1, size), builder.between(1, size), channels))
    results = []
    for _ in range(depth or builder.pick(1, 1, 2, 4)):
        x = getattr(builder, builder.pick(*kinds))(x)
        results.append(x)
        if x.pixels * x.channels > 40 * size * size or x.channels > 100:
            break
    return builder.finish(*{tensor.name: tensor for tensor in (x, builder.pick(*results))}.values())


def stacked_network(seed):
    """Several blocks on a tall image, as in the networks whose layers the compiler fuses."""
    builder = Builder(seed)
    size = builder.between(12, 40), builder.pick(4, 8, 12, builder.between(1, 16))
    x = builder.input((builder.pick(1, 1, 1, 2), *size, builder.pick(1, 3, 4, 8, builder.between(1, 20))))
    kinds = ("conv", "depthwise", "pool", "function", "function", "residual", "residual", "branches", "softmax")
    for _ in range(builder.between(2, 5)):
        if x.channels <= 48:
            x = getattr(builder, builder.pick(*kinds))(x)
    return builder.finish(x)


def roomy_enough(seed):
    """A chip whose buffer holds a table and bands of a `stacked_network`, but often not its whole tensors."""
    rng = np.random.default_rng(seed)
    cols, port = int(rng.choice([3, 4, 8, 16])), int(rng.choice([4, 8, 16]))
    return chip(
        processors=int(rng.choice([1, 2, 3, 4])),
        rows=int(rng.choice([3, 9, 16])),
        cols=cols,
        port=port,
        dram=int(rng.choice([4, 16, 64])),
        buffer_kib=int(rng.choice([16, 24, 32, 48, 256])),
        program_kib=int(rng.choice([32, 128])),
    )
