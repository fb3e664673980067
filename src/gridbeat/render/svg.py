"""Just enough to draw charts as inline SVG. Marks are data; the template escapes all of their text.

Across, places are percentages of the chart's width, and down they are pixels. So a chart fits any screen, and its text
keeps its size.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from gridbeat.render.words import compact

ACROSS = ("x", "x1", "x2", "cx", "width")
MOST_TICKS_ON_A_PHONE = 4


@dataclass(frozen=True)
class Mark:
    tag: str
    attributes: dict[str, object]
    text: str = ""
    tip: str = ""
    frame: dict[str, object] | None = None
    """The attributes of an inner drawing, which is stretched, for a mark with coordinates of its own."""


@dataclass(frozen=True)
class Scale:
    """From values between `low` and `high` to places between `start` and `end`."""

    low: float
    high: float
    start: float
    end: float
    logarithmic: bool = False
    whole: bool = False
    """Ticks are whole numbers."""

    @classmethod
    def spanning(cls, values: Iterable[float], start: float, end: float) -> "Scale":
        """Logarithmic, with a margin around the values."""
        positive = [value for value in values if value > 0] or [1]
        margin = max(max(positive) / min(positive), 2) ** 0.06
        return cls(min(positive) / margin, max(positive) * margin, start, end, True)

    def __call__(self, value: float) -> float:
        warp: Callable[[float], float] = math.log if self.logarithmic else float
        share = (warp(max(value, self.low)) - warp(self.low)) / (warp(self.high) - warp(self.low) or 1)
        return self.start + share * (self.end - self.start)

    def ticks(self) -> list[float]:
        if self.logarithmic and self.high > 4 * self.low:
            steps = (1,) if self.high > 200 * self.low else (1, 2, 5)
            decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
            return [tick for power in decades for step in steps if self.low <= (tick := step * 10**power) <= self.high]
        rough = max((self.high - self.low) / 6, self.whole)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough)
        return [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


@dataclass
class Chart:
    label: str
    height: float
    margin: int = 56
    """Pixels at the left, for labels."""
    marks: list[Mark] = field(default_factory=list)

    def add(self, tag: str, style: str, text: str = "", tip: str = "", **attributes: object) -> None:
        self.marks.append(Mark(tag, {"class": style, **_written(attributes)}, text, tip))

    def stretched(self, style: str, path: str, cells: tuple[int, int], top: float, height: float) -> None:
        """A path on a grid of cells that fills the width."""
        frame = {"y": top, "width": 100, "height": height, "viewBox": "0 0 {} {}".format(*cells)}
        self.marks.append(
            Mark("path", {"class": style, "d": path}, frame=_written(frame) | {"preserveAspectRatio": "none"})
        )

    def label_left(self, text: str, y: float, style: str = "") -> None:
        self.add("text", f"end {style}".strip(), text, dx=-6, y=y)

    def title_left(self, text: str, y: float) -> None:
        self.add("text", "middle", text, transform=f"translate({12 - self.margin} {y}) rotate(-90)")

    def labels_below(self, labels: dict[float, str], y: float) -> None:
        """A narrow screen shows only some."""
        step = -(-len(labels) // MOST_TICKS_ON_A_PHONE)
        for index, (x, text) in enumerate(labels.items()):
            self.add("text", "middle minor" if index % step else "middle", text, x=x, y=y)

    def rect(self, style: str, x: float, y: float, width: float, height: float, tip: str = "", **more: object) -> None:
        self.add("rect", style, "", tip, x=x, y=y, width=width, height=height, **more)

    def axis_x(self, scale: Scale, top: float, bottom: float, title: str) -> None:
        for tick in scale.ticks():
            self.add("line", "grid", x1=scale(tick), x2=scale(tick), y1=top, y2=bottom)
        self.labels_below({scale(tick): _tick_text(tick) for tick in scale.ticks()}, bottom + 14)
        self.add("text", "middle", title, x=50, y=bottom + 30)

    def axis_y(self, scale: Scale, title: str) -> None:
        for tick in scale.ticks():
            self.add("line", "grid", x1=0, x2=100, y1=scale(tick), y2=scale(tick))
            self.label_left(_tick_text(tick), scale(tick) + 4)
        self.title_left(title, (scale.start + scale.end) / 2)


def _written(attributes: dict[str, object]) -> dict[str, object]:
    rounded = {name: round(value, 3) if isinstance(value, float) else value for name, value in attributes.items()}
    return {name.replace("_", "-"): f"{value}%" if name in ACROSS else value for name, value in rounded.items()}


def _tick_text(value: float) -> str:
    return "-" * (value < 0) + compact(abs(value)) if abs(value) >= 1000 else f"{value:.4g}"
