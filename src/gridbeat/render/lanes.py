"""The NPU's timeline as lanes: the DRAM port, the buffer ports and each processor."""

from collections.abc import Sequence

from gridbeat.report import LayerReport, Report, Span

ENGINE_LANES = {"dram": "DRAM", "fill": "buffer to arrays", "store": "arrays to buffer"}


def working_processors(layer: LayerReport) -> list[int]:
    return [index for index, rows in enumerate(layer.rows) if rows] or list(range(layer.processors_used))


def lanes(report: Report, spans: Sequence[Span]) -> dict[str, list[Span]]:
    """Each lane's spans in order of time. The processors run in step, so they share their spans."""
    processors = [f"processor {index}" for index in range(report.chip.npu.processors)]
    names = [ENGINE_LANES["dram"], ENGINE_LANES["fill"], *processors, ENGINE_LANES["store"]]
    found: dict[str, list[Span]] = {name: [] for name in names}
    for span in sorted(spans, key=lambda span: span.start):
        if span.engine == "compute":
            for index in working_processors(report.layers[span.layer]):
                found[processors[index]].append(span)
        else:
            found[ENGINE_LANES[span.engine]].append(span)
    return found


def batch_cycles(report: Report) -> list[int]:
    """Each layer's cycles in one start of the chip, which is what a timeline shows."""
    return [(layer.cycles or 0) // batch_count(report) for layer in report.layers]


def batch_count(report: Report) -> int:
    return -(-report.samples // report.batch)
