"""The page's Pareto plot."""

from collections.abc import Sequence

from gridbeat.render.fronts import Group, settings
from gridbeat.render.svg import Chart, Scale
from gridbeat.render.words import figure

HALF = 560
MOST_DOMINATED = 4000
"""Points off the front are thinned to about this many."""
TITLES = {"energy_uj": "energy, uJ (estimate)", "area_mm2": "area, mm2 (estimate)"}


def pareto(group: Group, varied: Sequence[str], cost: str) -> Chart:
    """Cycles against one cost. The front is of all three, so it need not be this plot's lower edge."""
    chart = Chart(f"Cycles against {TITLES[cost]}", HALF, 340)
    x = Scale.spanning((row["time_us"] for row in group.rows), 64, HALF - 18)
    y = Scale.spanning((row[cost] for row in group.rows), 302, 8)
    chart.axis_x(x, y.end, y.start, "time, us")
    chart.axis_y(y, x.start, x.end, TITLES[cost])
    dominated = [row for row in group.rows if not row["pareto"]]
    for row in [*dominated[:: len(dominated) // MOST_DOMINATED + 1], *group.front]:
        costs = f"{row['cycles']:,} cycles, {figure(row['energy_uj'])} uJ, {figure(row['area_mm2'])} mm2"
        style, radius = ("dot front", 5) if row["pareto"] else ("dominated", 3)
        chart.add(
            "circle", style, "", f"{settings(row, varied)}: {costs}", cx=x(row["time_us"]), cy=y(row[cost]), r=radius
        )
    return chart
