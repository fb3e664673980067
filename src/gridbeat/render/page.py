"""Reports and sweeps as one HTML page each, which needs no network."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gridbeat.comparison import Comparison
from gridbeat.render import differences, explain, fronts, npu_charts, spiking_charts, summary, sweep_charts, words
from gridbeat.render.lanes import batch_count, working_processors
from gridbeat.report import LOST_CAUSES, LayerReport, Raster, Report, Span


def report_page(report: Report, spans: Sequence[Span] = (), rasters: tuple[Raster, ...] = ()) -> str:
    common = {
        "title": report.model,
        "setting": summary.setting(report),
        "report": report,
        "scope": summary.scope(report),
        "totals_scope": summary.totals_scope(report),
        "figures": summary.figures(report),
        "reasons": explain.explain_model(report),
    }
    if spiking := report.spiking:
        timed = bool(report.cycles and spiking.cores)
        return _render(
            "spiking.html",
            **common,
            raster=spiking_charts.raster(rasters, spiking.steps) if rasters else None,
            loads=spiking_charts.core_loads(report, spiking) if timed else None,
            traffic=spiking_charts.Traffic(report, spiking) if spiking.traffic else None,
            core_columns=summary.CORE_COLUMNS,
            core_rows=summary.core_rows(report),
        )
    timed, generation = bool(report.cycles), report.generation
    one_start = not (generation or report.quality)  # a language model starts the chip for every token
    return _render(
        "npu.html",
        **common,
        advice=explain.explain_advice(report),
        timeline=npu_charts.timeline(report, spans) if timed and one_start else None,
        tokens=npu_charts.token_times(report, generation) if generation and generation.decode_cycles else None,
        lost=npu_charts.lost_cycles(report) if timed else None,
        roofline=npu_charts.roofline(report) if timed else None,
        causes={name: explain.CAUSES[name] for name in explain.breakdown(report.layers)},
        missing_dots=npu_charts.missing_dots(report),
        columns=_layer_columns(report),
        kinds=list(dict.fromkeys(layer.kind for layer in report.layers if layer.cycles)),
        occupancy=[_occupancy(layer, report) for layer in report.layers],
    )


def _layer_columns(report: Report) -> dict[str, list[str]]:
    """By heading. A column with nothing in it is left out."""
    layers = report.layers

    def each(counts: Iterable[int | None]) -> list[str]:
        return ["-" if count is None else f"{count / report.samples:,.0f}" for count in counts]

    found = {
        "layer": [layer.name for layer in layers],
        "kind": [f"{layer.kind}, fused" if explain.is_folded(layer) else layer.kind for layer in layers],
        "multiply-adds": each(layer.macs for layer in layers),
        "cycles": each(layer.cycles for layer in layers),
        "limit": each(layer.limit_cycles if layer.cycles else None for layer in layers),
        f"baseline {report.baseline}": each(layer.baseline_cycles for layer in layers),
        "utilisation": [words.percent(layer.utilization if layer.cycles else None) for layer in layers],
        "processors": [str(layer.processors_used or "-") for layer in layers],
        "float error": [words.percent(layer.float_error) for layer in layers],
    }
    for name in LOST_CAUSES:
        found[explain.CAUSES[name].label] = each(layer.lost_cycles.get(name) or None for layer in layers)
    return {heading: cells for heading, cells in found.items() if heading == "layer" or set(cells) - {"-"}}


def _occupancy(layer: LayerReport, report: Report) -> dict[str, Any]:
    """What the page's script needs to draw the PEs that a layer fills at its fullest."""
    rows = [0] * report.chip.npu.processors
    for index in working_processors(layer):
        pixels = layer.rows[index] // batch_count(report)
        rows[index] = layer.rows_used if explain.is_chained(layer) else min(layer.rows_used, pixels)
    return {
        "kind": layer.kind,
        "rows": rows,
        "columns": layer.columns_used,
        "working": working_processors(layer),
        "lost": sum(layer.lost_cycles.values()),
        "dot": npu_charts.why_no_dot(layer),
        "text": explain.explain_layer(layer, report)
        + f" Mapping: {layer.mapping}." * bool(layer.mapping and layer.cycles),
    }


def sweep_page(view: fronts.View) -> str:
    return _render(
        "sweep.html",
        title=view.title,
        setting=view.setting,
        binding=view.binding,
        cautions=fronts.cautions(view),
        best=fronts.columns(view.best, view),
        sections=[_sweep_section(group, view) for group in fronts.groups(view)],
    )


def _sweep_section(group: fronts.Group, view: fronts.View) -> dict[str, Any]:
    others, count = sweep_charts.off_the_front(group), len(group.rows) - len(group.front)
    return {
        "title": group.title,
        "charts": [sweep_charts.pareto(group, view, cost) for cost in sweep_charts.TITLES],
        "front": fronts.columns(group.front, view),
        "others": fronts.columns(others, view),
        "summary": f"{words.counted(count, 'point')} off the front"
        + f"; {len(others):,} are shown" * (len(others) < count),
    }


def comparison_page(comparison: Comparison) -> str:
    units = {"time_us": "us", "energy_uj": "uJ"} if comparison.layers else {}
    return _render(
        "comparison.html",
        title="Comparison",
        setting=differences.setting(comparison),
        verdicts=differences.verdicts(comparison),
        warnings=comparison.warnings,
        sections=differences.sections(comparison),
        charts={name: differences.layer_chart(comparison, name, unit) for name, unit in units.items()},
        layers=differences.layer_section(differences.by_time(comparison)),
    )


def framed(page: str) -> str:
    """For a notebook. In a frame, the page's styles and script leave the notebook alone."""
    style = "width: 100%; height: 720px; border: 0"
    return f'<iframe title="gridbeat" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("gridbeat.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(told_apart=words.told_apart)
    environment.globals.update(by_row=lambda columns: zip(*columns.values(), strict=True))
    return environment.get_template(template).render(values)
