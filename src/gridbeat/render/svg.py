"""Just enough to draw charts as inline SVG. Marks are data; the template escapes all of their text."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from gridbeat.render.words import compact, figure


@dataclass(frozen=True)
class Mark:
    tag: str
    attributes: dict[str, object]
    text: str = ""
    tip: str = ""


@dataclass(frozen=True)
class Scale:
    """From values between `low` and `high` to pixels between `start` and `end`."""

    low: float
    high: float
    start: float
    end: float
    logarithmic: bool = False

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
        rough = (self.high - self.low) / 6 if self.logarithmic else max((self.high - self.low) / 6, 1)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough)
        return [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


@dataclass
class Chart:
    label: str
    width: float
    height: float
    marks: list[Mark] = field(default_factory=list)

    def add(self, tag: str, style: str, text: str = "", tip: str = "", **attributes: object) -> None:
        named = {
            name.replace("_", "-"): round(value, 2) if isinstance(value, float) else value
            for name, value in attributes.items()
        }
        self.marks.append(Mark(tag, {"class": style, **named}, text, tip))

    def rect(self, style: str, x: float, y: float, width: float, height: float, tip: str = "", **more: object) -> None:
        self.add("rect", style, "", tip, x=x, y=y, width=width, height=height, **more)

    def axis_x(self, scale: Scale, top: float, bottom: float, title: str) -> None:
        for tick in scale.ticks():
            self.add("line", "grid", x1=scale(tick), x2=scale(tick), y1=top, y2=bottom)
            self.add("text", "middle", _tick_text(tick), x=scale(tick), y=bottom + 14)
        self.add("text", "middle", title, x=(scale.start + scale.end) / 2, y=bottom + 30)

    def axis_y(self, scale: Scale, left: float, right: float, title: str) -> None:
        for tick in scale.ticks():
            self.add("line", "grid", x1=left, x2=right, y1=scale(tick), y2=scale(tick))
            self.add("text", "end", _tick_text(tick), x=left - 6, y=scale(tick) + 4)
        self.add("text", "middle", title, transform=f"translate(12 {(scale.start + scale.end) / 2}) rotate(-90)")


def _tick_text(value: float) -> str:
    return compact(value) if value >= 1000 else f"{float(figure(value)):g}"
