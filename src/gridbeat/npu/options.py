"""What a user can choose in each stage before the compiler, which has options of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from gridbeat.options import Activation, CalibrationMethod, Precision


@dataclass(frozen=True)
class FrontendOptions:
    shape: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Open sizes by input name ("" for the only input), with or without the batch axis."""
    until: tuple[str, ...] = ()
    """The tensors at which the model ends, in place of its outputs."""
    strict: bool = False


@dataclass(frozen=True)
class QuantiseOptions:
    calibration_method: CalibrationMethod = "minmax"
    precision: Precision = "w8a8"


@dataclass(frozen=True)
class LegaliseOptions:
    batch: int = 1
    strict: bool = False
    activation: Activation | None = None
    """None is the unit for a float model and wherever it is exact, and else a table."""


@dataclass(frozen=True)
class ImportOptions:
    frontend: FrontendOptions
    quantise: QuantiseOptions
    legalise: LegaliseOptions

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "ImportOptions":
        """From options that `gridbeat.options.checked` has passed."""
        if not isinstance(given.get("shape", {}), Mapping):
            given = {**given, "shape": {"": tuple(given["shape"])}}
        if until := given.get("until"):
            given = {**given, "until": (until,) if isinstance(until, str) else tuple(dict.fromkeys(until))}

        def chosen(stage: type) -> Any:
            return stage(**{each.name: given[each.name] for each in fields(stage) if each.name in given})

        return cls(chosen(FrontendOptions), chosen(QuantiseOptions), chosen(LegaliseOptions))
