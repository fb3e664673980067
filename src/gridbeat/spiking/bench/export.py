"""A self-checking test bench, with the table writes, commands and expected replies as hex files."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from gridbeat.spiking.bench import TOP
from gridbeat.spiking.bench.streams import commands_of, loads_of
from gridbeat.spiking.formats import DATA_BITS, Reply
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.stimulus import Stimulus
from gridbeat.spiking.tables import Tables
from gridbeat.spiking.trace import Trace
from gridbeat.toolchain import hex_lines, write_files

TEMPLATE = Path(__file__).with_name("bench.v.jinja")


def write_bench(out: Path, tables: Tables, runs: list[tuple[Stimulus, Trace]], beside: dict[str, str]) -> list[Path]:
    loads = loads_of(tables)
    sent = np.concatenate([commands_of(tables, stimulus) for stimulus, _ in runs])
    commands = _items(sent["kind"], sent["data"])
    replies: list[Any] = []
    cycles = 0
    for _, trace in runs:
        assert trace.step_ends is not None
        steps, addresses = np.divmod(trace.output_spikes, tables.neuron_count)
        by_step = np.split(addresses, np.searchsorted(steps, np.arange(1, len(trace.step_ends))))
        for spikes, voltages, end in zip(by_step, trace.voltages, trace.step_ends, strict=True):
            replies += [
                *_items(Reply.SPIKE, spikes),
                *_items(Reply.VOLTAGE, voltages),
                _items(Reply.DONE, cycles + end),
            ]
        cycles += int(trace.step_ends[-1])
    sizes = {"loads": len(loads), "commands": len(commands), "replies": len(replies), "cycles": cycles}
    template = jinja2.Template(TEMPLATE.read_text(), keep_trailing_newline=True)
    texts = {
        f"{TOP}_tb.v": template.render(top=TOP, spike=int(Reply.SPIKE), done=int(Reply.DONE), **sizes),
        "loads.hex": "".join(f"{u:04x}{table:04x}{index:08x}{word:016x}\n" for u, table, index, word in loads.tolist()),
        "commands.hex": hex_lines(commands, 4 + DATA_BITS),
        "replies.hex": hex_lines(replies, 4 + DATA_BITS),
    }
    return write_files(out, texts | beside)


def _items(kind: Array | int, data: Array) -> Array:
    return np.asarray(kind, np.int64) << DATA_BITS | np.asarray(data, np.int64) & (1 << DATA_BITS) - 1
