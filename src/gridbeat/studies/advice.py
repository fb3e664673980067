"""Changes that would make a model faster. Each is estimated, and kept only if it gains."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice, zip_longest

from gridbeat.chip import Chip, load_chip
from gridbeat.chip.keys import flatten
from gridbeat.chip.npu import word_bytes
from gridbeat.render.explain import NOTABLE_SHARE, dram_bytes, main_losses
from gridbeat.report import Advice, Report

Change = dict[str, int]
"""Chip keys or `batch`, and their new values."""
Estimator = Callable[[Chip, int], Report]
"""The same model and options on another chip, at a batch size."""

LEAST_GAIN = 0.02
MOST_TRIALS = 6
LAYERS_TRIED = 128
"""In all trials together, though there is always one: advice must cost only a fraction of the command."""
BATCH_FACTOR = 4


def advice(report: Report, estimate: Estimator) -> list[Advice]:
    """The largest gain first."""
    if report.spiking or not report.cycles:
        return []
    cycles = report.cycles / (-(-report.samples // report.batch) * report.batch)  # as if every batch were full
    trials = min(max(LAYERS_TRIED // len(report.layers), 1), MOST_TRIALS)
    found = []
    for cause, change in islice(_candidates(report), trials):
        keys = {key: value for key, value in change.items() if key != "batch"}
        try:
            trial = estimate(load_chip(report.chip, keys), change.get("batch", report.batch))
        except Exception:  # such as a key past its range; no trial is worth losing a run's results for
            continue
        assert trial.cycles and trial.area_mm2
        if (saved := 1 - trial.cycles / trial.samples / cycles) >= LEAST_GAIN:
            each = round(trial.cycles / trial.samples)
            found.append(Advice(cause=cause, change=dict(change), cycles=each, saved=saved, area_mm2=trial.area_mm2))
    return sorted(found, key=lambda each: each.cycles)


def _candidates(report: Report) -> Iterator[tuple[str, Change]]:
    """The likeliest cure for each notable cause, and then the next likeliest."""
    losses = main_losses(report.layers)
    notable = [cause for cause, share in losses if share >= NOTABLE_SHARE]
    seen: list[Change] = []
    for changes in zip_longest(*(_cures(cause, report) for cause in notable)):
        for cause, change in zip(notable, changes, strict=True):
            if change and change not in seen:
                seen.append(change)
                yield cause, change


def _cures(cause: str, report: Report) -> Iterator[Change]:
    chip = report.chip
    values = flatten(chip.model_dump())
    batch = {"batch": BATCH_FACTOR * report.batch}
    if cause in ("idle_rows", "fill_drain") and chip.npu.rows > 1:
        yield _halved(values, "npu.rows") | _doubled(values, "npu.processors")
    if cause == "idle_rows":
        yield batch
    if cause == "idle_columns" and chip.npu.cols > 1:
        yield _halved(values, "npu.cols") | _doubled(values, "npu.processors")
    if cause == "padding" and not chip.npu.chains:
        yield {"npu.chains": True}
    if cause == "buffer":
        wider = chip.memory.model_copy(update={"port_bytes": 2 * chip.memory.port_bytes})
        if word_bytes(chip.npu, wider) > word_bytes(chip.npu, chip.memory):
            yield _doubled(values, "memory.port_bytes")
        yield _doubled(values, "memory.row_kib", "memory.column_kib")
    if cause == "dram":
        yield _doubled(values, "memory.dram_bytes")
        if dram_bytes(report) > 1.5 * sum(layer.least_dram_bytes for layer in report.layers):
            yield _doubled(values, "memory.buffer_kib")
        yield batch
        if chip.memory.dram_latency > 1:
            yield _halved(values, "memory.dram_latency")
    if cause == "vector":
        yield _doubled(values, "npu.activation_lanes")
    if cause in ("padding", "vector"):
        yield _doubled(values, "npu.processors")


def _doubled(values: Mapping[str, int], *keys: str) -> Change:
    return {key: 2 * values[key] for key in keys}


def _halved(values: Mapping[str, int], key: str) -> Change:
    return {key: -(-values[key] // 2)}
