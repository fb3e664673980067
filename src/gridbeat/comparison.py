"""Two reports side by side. The fields are those of `compare --json`; figures are for one inference."""

from typing import Any, Literal

from pydantic import BaseModel, computed_field


class Difference(BaseModel):
    name: str
    a: float
    b: float

    @computed_field  # type: ignore[prop-decorator]
    @property
    def change(self) -> float:
        return self.b - self.a


class LayerDifference(BaseModel):
    """A layer that one report lacks counts there as 0."""

    name: str
    cycles: Difference
    time_us: Difference
    energy_uj: Difference
    cause: str | None
    """The one whose cycles moved furthest in the direction that the layer's did."""


class Comparison(BaseModel):
    format: Literal[1] = 1
    names: tuple[str, str]
    keys: dict[str, tuple[Any, Any]]
    """The chip keys and options that differ."""
    totals: dict[str, Difference]
    causes: list[Difference]
    """Microseconds at A's clock, and under `clock` what B's clock makes of that. They add up to the total."""
    parts: list[Difference]
    """Microjoules."""
    layers: list[LayerDifference]
    warnings: list[str]

    def _repr_html_(self) -> str:
        from gridbeat.render.page import comparison_page, framed

        return framed(comparison_page(self))
