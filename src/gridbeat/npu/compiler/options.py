"""The choices that a user can take from the compiler."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from gridbeat.errors import InputError

CHOICES = {"allocation": ("packed", "even"), "depthwise": ("interleaved", "spaced", "dense")}


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{option} is {value!r}; it can be {', '.join(choices)}")


@dataclass(frozen=True)
class Options:
    allocation: str = "packed"
    depthwise: str | None = None
    """None lets the compiler choose for each layer."""
    layers: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Those two for single layers, by name or glob pattern. Later entries win."""

    def __post_init__(self) -> None:
        check_choice("allocation", self.allocation, CHOICES["allocation"])
        if self.depthwise is not None:
            check_choice("depthwise", self.depthwise, CHOICES["depthwise"])
        for pattern, chosen in self.layers.items():
            if not isinstance(chosen, Mapping):
                raise InputError(f'the options for layer {pattern!r} must be a dict such as {{"depthwise": "dense"}}')
            for option, value in chosen.items():
                check_choice(f"the option for layer {pattern!r}", option, tuple(CHOICES))
                check_choice(f"{option} for layer {pattern!r}", value, CHOICES[option])

    def for_layer(self, name: str) -> "Options":
        options = self
        for pattern, chosen in self.layers.items():
            if matches(name, pattern):
                allocation, depthwise = chosen.get("allocation"), chosen.get("depthwise")
                options = replace(
                    options, allocation=allocation or options.allocation, depthwise=depthwise or options.depthwise
                )
        return options


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
