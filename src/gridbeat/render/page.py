"""Reports and sweeps as one HTML page each, which needs no network."""

import html
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gridbeat.render import explain, fronts, npu_charts, spiking_charts, summary, sweep_charts, words
from gridbeat.render.lanes import batch_count, working_processors
from gridbeat.report import LayerReport, Raster, Report, Span


def report_page(report: Report, spans: Sequence[Span] = (), rasters: tuple[Raster, ...] = ()) -> str:
    common = {
        "title": report.model,
        "setting": summary.setting(report),
        "report": report,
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
            traffic=spiking_charts.traffic(report, spiking) if spiking.traffic else None,
            core_columns=summary.CORE_COLUMNS,
            core_rows=summary.core_rows(report),
        )
    timed = bool(report.cycles)
    return _render(
        "npu.html",
        **common,
        advice=explain.explain_advice(report),
        timeline=npu_charts.timeline(report, spans) if timed else None,
        lost=npu_charts.lost_cycles(report) if timed else None,
        roofline=npu_charts.roofline(report) if timed else None,
        causes={name: explain.CAUSES[name] for name in explain.breakdown(report.layers)},
        kinds=list(dict.fromkeys(layer.kind for layer in report.layers)),
        occupancy=[_occupancy(layer, report) for layer in report.layers],
    )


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
        "text": explain.explain_layer(layer, report) + (f" Mapping: {layer.mapping}." if layer.mapping else ""),
    }


def sweep_page(view: fronts.View) -> str:
    sections = [
        {
            "group": group,
            "charts": [sweep_charts.pareto(group, view.varied, cost) for cost in sweep_charts.TITLES],
            "columns": list(shown := fronts.columns(group.front, view)),
            "rows": list(zip(*shown.values(), strict=True)),
        }
        for group in fronts.groups(view)
    ]
    return _render(
        "sweep.html", title=view.title, setting=view.setting, sections=sections, cautions=fronts.cautions(view)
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
    environment.filters.update(percent=words.percent, compact=words.compact, shortened=words.shortened)
    return environment.get_template(template).render(values)
