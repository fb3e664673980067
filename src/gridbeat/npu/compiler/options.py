"""The choices that a user can take from the compiler."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from gridbeat.errors import InputError
from gridbeat.options import CHOICES

LAYER_OPTIONS = ("allocation", "depthwise", "fusion")


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{option} is {value!r}; it can be {', '.join(choices)}")


@dataclass(frozen=True)
class Options:
    allocation: str = "packed"
    depthwise: str | None = None
    """None lets the compiler choose for each layer."""
    layers: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The other options for single layers, by name or glob pattern. Later entries win."""
    fusion: str = "on"

    @property
    def fuses(self) -> bool:
        """Whether layers may run band by band, and stores do the work of the layers after them."""
        return self.fusion == "on"

    def __post_init__(self) -> None:
        for option in LAYER_OPTIONS:
            if option != "depthwise" or self.depthwise is not None:
                check_choice(option, getattr(self, option), CHOICES[option])
        for pattern, chosen in self.layers.items():
            if not isinstance(chosen, Mapping):
                raise InputError(f'the options for layer {pattern!r} must be a dict such as {{"depthwise": "dense"}}')
            for option, value in chosen.items():
                check_choice(f"the option for layer {pattern!r}", option, LAYER_OPTIONS)
                check_choice(f"{option} for layer {pattern!r}", value, CHOICES[option])

    def for_layer(self, name: str) -> "Options":
        options = self
        for pattern, chosen in self.layers.items():
            if matches(name, pattern):
                options = replace(options, **chosen)  # type: ignore[arg-type]
        return options


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
