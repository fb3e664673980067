"""The events of one instruction. Gated processors, and rows and tiles past a share, have none."""

from gridbeat.activation import Mode
from gridbeat.activation.modes import SELECTS
from gridbeat.npu import machine
from gridbeat.npu.accounting.activity import Activity
from gridbeat.npu.machine.geometry import Geometry

Events = dict[str, int]


def dma_events(instruction: machine.Instruction, runs: int, geometry: Geometry) -> Events:
    if isinstance(instruction, machine.Fetch):
        return {"dram_read_bytes": runs * instruction.count * machine.INSTRUCTION_BYTES}
    assert isinstance(instruction, machine.Transfer)
    runs *= instruction.blocks * instruction.runs
    words, size = runs * instruction.length, runs * instruction.beats * geometry.beat_bytes
    if isinstance(instruction, machine.Load):
        return {"dram_read_bytes": size, "buffer_write_words": words}
    return {"dram_write_bytes": size, "buffer_read_words": words}


def processor_events(instruction: machine.Instruction, activity: Activity, geometry: Geometry) -> Events:
    i, g = instruction, geometry
    outputs = sum(activity.row_tiles) * g.cols
    match i:
        case machine.Fill():
            slots = activity.powered * i.runs * i.length
            return {"buffer_read_words": slots * g.slot_words, "column_write_bytes": slots * g.slot_channels}
        case machine.Gather():
            return {
                "buffer_read_words": activity.powered * i.planes * i.kernel_rows * i.span * g.slot_words,
                "row_write_bytes": activity.rows * i.planes * i.kernel_rows * i.taps * g.slot_channels,
            }
        case machine.Store():
            words = sum(activity.row_tiles) * i.inner * g.slot_words
            # `_sums` has counted one read of what was written. A constant has no write, and a spread reads again.
            unwritten = not (i.per_channel or i.multiplier)
            again = outputs * (i.inner if unwritten else i.spread * (i.inner - 1))
            return {"requantisations": outputs * i.inner, "buffer_write_words": words, "accumulator_reads": again}
        case machine.Multiply():
            products = i.products(g.slot_channels)
            return {
                "macs": outputs * products,
                # Two operands reach each PE, and a result drains through half the rows on average.
                "link_hops": 2 * outputs * products + outputs * (i.rows + 1) // 2,
                "row_read_bytes": sum(activity.row_tiles) * products,
                "column_read_bytes": sum(activity.tiles) * g.cols * products,
                **_sums(outputs),
            }
        case machine.Chain():
            chains, inputs = sum(activity.tiles) * g.cols, i.strips * i.strip_rows * i.strip_width * (1 + i.interleaved)
            return {
                "macs": chains * inputs * i.length,
                "link_hops": chains * (2 * inputs * i.length + i.length * (i.length + 1) // 2),
                "column_read_bytes": chains * (inputs + i.length),
                **_sums(outputs * i.columns),
            }
        case machine.Pool():
            taps = outputs * i.columns * i.kernel_rows * i.kernel_columns
            return {"vector_operations": taps, "column_read_bytes": taps, **_sums(outputs * i.columns)}
        case machine.Vector():
            values = outputs * i.columns
            stages = _stages((Mode(i.mode),), values) if i.activate else {}
            return {"vector_operations": values, "column_read_bytes": values, **stages, **_sums(values)}
        case machine.Softmax():
            values = activity.rows * i.channels
            reads = values * (i.find_maximum + i.exponentiate)
            modes = (Mode.SOFTMAX,) * i.exponentiate + (Mode.NORMALISE,) * i.divide
            return {
                "vector_operations": reads,
                "column_read_bytes": reads,
                **_stages(modes, values),
                **_sums(values * len(modes)),
            }
    raise TypeError(f"no processor runs {type(i).__name__}")


def _sums(count: int) -> Events:
    """What is written to an accumulator is read once: by the next pass, or by the store."""
    return {"accumulator_writes": count, "accumulator_reads": count}


def _stages(modes: tuple[Mode, ...], values: int) -> Events:
    return {
        "activation_linear": values * len(modes),
        "activation_exponential": values * sum(SELECTS[mode].exponential for mode in modes),
        "activation_fraction": values * sum(SELECTS[mode].fraction for mode in modes),
    }
