"""The page's Pareto plot."""

from gridbeat.render.fronts import Group, Row, View, settings
from gridbeat.render.svg import Chart, Scale
from gridbeat.render.words import distinct

MOST_OFF_THE_FRONT = 4000
TITLES = {"energy_uj": "energy, uJ (estimate)", "area_mm2": "area, mm2 (estimate)"}


def off_the_front(group: Group) -> list[Row]:
    """Thinned, so that the page stays small."""
    others = [row for row in group.rows if not row["pareto"]]
    return others[:: len(others) // MOST_OFF_THE_FRONT + 1]


def pareto(group: Group, view: View, cost: str) -> Chart:
    """Time against one cost. The front is of all three, so it need not be this plot's lower edge."""
    chart = Chart(f"Time against {TITLES[cost]}", 340)
    x = Scale.spanning((row["time_us"] for row in group.rows), 0, 100)
    y = Scale.spanning((row[cost] for row in group.rows), 302, 8)
    chart.axis_x(x, y.end, y.start, "time, us")
    chart.axis_y(y, TITLES[cost])
    rows = [*off_the_front(group), *group.front]
    texts = (distinct([row[name] for row in rows]) for name in ("time_us", "energy_uj", "area_mm2"))
    for row, time, energy, area in zip(rows, *texts, strict=True):
        tip = f"{settings(row, view.varied)}: {time} us, {row['cycles']:,} cycles, {energy} uJ, {area} mm2"
        style, radius = ("dot front", 5) if row["pareto"] else ("unmet" if row["unmet"] else "dominated", 3)
        chart.add("circle", style, "", tip, cx=x(row["time_us"]), cy=y(row[cost]), r=radius)
    for row in group.rows if view.best else ():
        if all(row[key] == view.best[0][key] for key in view.varied):
            chart.add("circle", "winner", cx=x(row["time_us"]), cy=y(row[cost]), r=9)
    return chart
