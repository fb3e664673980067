"""Counts a binary's events one execution and one processor at a time, as a check of the closed forms."""

from collections import Counter

from support.dataflow import chain_outputs
from support.expansion import expand

from gridbeat.activation import Mode
from gridbeat.npu import machine


def _through_unit(events, mode, values):
    events["activation_linear"] += values
    events["activation_exponential"] += values * (mode in (Mode.SIGMOID, Mode.TANH, Mode.ELU, Mode.SOFTMAX))
    events["activation_fraction"] += values * (mode not in (Mode.RELU, Mode.LEAKY_RELU))


def _accumulate(events, i, values):
    events.update(accumulator_writes=values, accumulator_reads=values * (i.keep > 0))


def _count_port(events, instruction, i, processor, g):
    if isinstance(instruction, machine.Fill):
        slots = i.runs * i.length
        events["buffer_read_words"] += slots * g.slot_words
        events["setting_write_bytes" if i.into else "column_write_bytes"] += slots * g.slot_channels
        return
    rows = min(i.rows, processor.rows)
    if isinstance(instruction, machine.Gather):
        events["buffer_read_words"] += i.planes * i.kernel_rows * i.span * g.slot_words
        events["row_write_bytes"] += rows * i.planes * i.kernel_rows * i.taps * g.slot_channels
        return
    rounds = min(i.planes * i.groups, processor.tiles) * rows * i.inner
    settings = min(i.planes * i.groups, processor.tiles) * bool(i.per_channel)
    events["setting_read_bytes"] += settings * g.setting_slots * g.slot_channels
    events.update(requantisations=rounds * g.cols, buffer_write_words=rounds * g.slot_words)
    events["accumulator_reads"] += rounds * g.cols


def _count_compute(events, instruction, i, processor, g):
    rows = min(i.rows, processor.rows)
    if isinstance(instruction, machine.Softmax):
        values = rows * i.channels
        reads = values * (i.find_maximum + i.exponentiate)
        events.update(vector_operations=reads, column_read_bytes=reads)
        events.update(accumulator_writes=values * (i.exponentiate + i.divide), accumulator_reads=values * i.divide)
        _through_unit(events, Mode.SOFTMAX, values * i.exponentiate)
        _through_unit(events, Mode.NORMALISE, values * i.divide)
        return
    tiles = min(i.tiles if isinstance(instruction, machine.Multiply) else i.groups, processor.tiles)
    lanes = tiles * g.cols
    match instruction:
        case machine.Multiply():
            products = instruction.products(g.slot_channels)
            events.update(macs=lanes * rows * products, link_hops=lanes * rows * (2 * products + (i.rows + 1) / 2))
            events.update(row_read_bytes=tiles * rows * products, column_read_bytes=lanes * products)
            _accumulate(events, i, lanes * rows)
        case machine.Chain():
            inputs = (1 + i.interleaved) * i.strips * i.strip_rows * i.strip_width
            events.update(macs=lanes * inputs * i.length, column_read_bytes=lanes * (i.length + inputs))
            events["link_hops"] += lanes * (sum(range(i.length + 1)) + 2 * inputs * i.length)
            twin, row, _, _ = chain_outputs(i)
            _accumulate(events, i, lanes * int((row + twin * i.twin_rows < rows).sum()))
        case machine.Pool():
            taps = lanes * rows * i.columns * i.kernel_rows * i.kernel_columns
            events.update(vector_operations=taps, column_read_bytes=taps)
            _accumulate(events, i, lanes * rows * i.columns)
        case machine.Vector():
            values = lanes * rows * i.columns
            events.update(vector_operations=values, column_read_bytes=values)
            _through_unit(events, i.mode, values * i.activate)
            _accumulate(events, i, values)


def count_events(binary):
    """All of `report.NPU_EVENTS` but `processor_cycles`, which needs timing. The boot fetch is not counted."""
    g, events = binary.geometry, Counter()
    for execution in expand(binary):
        instruction, i = execution.instruction, execution.fields
        if execution.index < 0:
            continue
        events["instructions"] += 1
        if isinstance(instruction, machine.Fetch):
            events["dram_read_bytes"] += i.count * machine.INSTRUCTION_BYTES
        elif isinstance(instruction, machine.Transfer):
            dram, buffer = ("read", "write") if isinstance(instruction, machine.Load) else ("write", "read")
            events[f"dram_{dram}_bytes"] += i.blocks * i.lines * i.runs * instruction.beats(g) * g.beat_bytes
            events[f"buffer_{buffer}_words"] += i.blocks * i.lines * i.runs * i.length
        count = _count_compute if instruction.engine == machine.Engine.COMPUTE else _count_port
        for processor in execution.processors:
            count(events, instruction, i, processor, g)
    return events
