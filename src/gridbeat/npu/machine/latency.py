"""How long things take. The circuit is built from these numbers, and the timing model adds them up."""

from typing import NamedTuple

from gridbeat import activation
from gridbeat.npu import machine
from gridbeat.npu.machine.geometry import Geometry

QUEUE_DEPTH = {machine.Engine.DMA: 64, machine.Engine.FILL: 4, machine.Engine.COMPUTE: 4, machine.Engine.STORE: 4}
"""Instructions that have been dispatched and have not started."""

DISPATCH = 2
"""Cycles from one instruction's dispatch to the earliest of the next. A step takes one more for each update."""
QUEUE = 2
"""From an instruction's dispatch to its earliest start."""
ROOM = 1
"""From an instruction's start to the earliest dispatch into the place that it left in a full queue."""
BOOT = 2
"""From start to the start of the first fetch. Instruction 0 has its turn `DISPATCH` after that fetch's finish."""

BUFFER_READ = 3
"""From a port's request to its word: the way to the bank, the bank, and the way back."""
FILL = BUFFER_READ
"""This and the next three are from an instruction's last step to its last write, which is its finish."""
STORE = 7
WINDOW = 4
"""Of a chain or a pool."""
VECTOR = 6
ACTIVATION = activation.LATENCY
"""What an activation unit adds to `VECTOR`."""
SOFTMAX_GAP = ACTIVATION
"""Idle steps after each pass, in which its last result comes out of the activation unit."""


class Duration(NamedTuple):
    busy: int
    """From the instruction's start to the earliest start of the engine's next."""
    latency: int
    """From then to the earliest start of anything that waits for it. An engine's instructions finish in order."""


def follows_closely(previous: type[machine.Instruction], following: type[machine.Instruction]) -> bool:
    """Whether a compute instruction may start before the one before it has finished."""
    return previous is following and following in (machine.Multiply, machine.Chain)


def hop(words: int, geometry: Geometry) -> int:
    """Cycles from a port's access of one word to its access of the word that is `words` further."""
    return (words - 1) % geometry.banks + 1


def port_cycles(geometry: Geometry, *loops: tuple[int, int]) -> int:
    """Cycles that a port takes over nested (count, stride) loops of slots, innermost first.

    A processor waits for the bank of its first word, and afterwards for the rest of a rotation, so that all
    processors finish together wherever their shares lie.
    """
    cycles, reach = geometry.slot_words - 1, geometry.slot_words - 1
    for count, stride in loops:
        cycles = cycles * count + (count - 1) * hop(stride - reach, geometry)
        reach += (count - 1) * stride
    return cycles + geometry.banks


def dma_spacing(geometry: Geometry) -> int:
    """Cycles between the DMA engine's turns at a bank."""
    return geometry.banks // geometry.dma_ports


def drain_cycles(geometry: Geometry) -> int:
    """From a tile's last step to its last sum: along the columns, out to the far row, and back on the link."""
    return 2 * geometry.rows + geometry.cols + 2


def duration(instruction: machine.Instruction, geometry: Geometry) -> Duration:
    """Of an instruction that an engine runs."""
    i, g = instruction, geometry
    match i:
        case machine.Fetch():
            return Duration(g.dram_latency + i.count * machine.INSTRUCTION_BYTES // g.beat_bytes + 2, 1)
        case machine.Transfer():
            registers = 5 if isinstance(i, machine.Save) else 2
            return Duration(g.dram_latency + i.blocks * i.runs * i.beats + dma_spacing(g) + registers, 1)
        case machine.Fill():
            return Duration(port_cycles(g, (i.length, i.step), (i.runs, i.run_stride)), FILL)
        case machine.Gather():
            loops = (i.span, g.slot_words), (i.kernel_rows, i.kernel_row_stride), (i.planes, i.plane_stride)
            return Duration(port_cycles(g, *loops), FILL)
        case machine.Store():
            rounds = (i.inner, i.inner_stride), (i.rows, i.row_stride), (i.groups, 0), (i.planes, i.plane_stride)
            return Duration(port_cycles(g, *rounds), STORE)
        case machine.Multiply():
            return Duration(i.tiles * max(i.products(g.slot_channels), g.rows), drain_cycles(g))
        case machine.Chain():
            return Duration(i.groups * (i.length + 2 * i.strips * i.strip_rows * i.strip_width), WINDOW)
        case machine.Pool():
            return Duration(i.groups * i.rows * i.columns * i.kernel_rows * i.kernel_columns, WINDOW)
        case machine.Vector():
            steps = g.activation_steps if i.activate else 1
            return Duration(i.groups * i.rows * i.columns * steps, VECTOR + (ACTIVATION if i.activate else 0))
        case machine.Softmax():
            passes = i.rows * (i.find_maximum + i.exponentiate + i.divide)
            return Duration(passes * (i.channels + SOFTMAX_GAP), VECTOR + ACTIVATION - SOFTMAX_GAP)
    raise TypeError(f"no engine runs {type(i).__name__}")
