"""The table of TFLite operators that have a translation, and the options that each handles."""

from collections.abc import Callable
from dataclasses import dataclass

from gridbeat.npu.frontend.network import BYTE_TYPES, Unsupported
from gridbeat.npu.frontend.tflite.call import Call

Translation = Callable[[Call], None]


@dataclass(frozen=True)
class Translator:
    translation: Translation
    options: tuple[str, ...]


OPERATORS: dict[str, Translator] = {}


def translates(*kinds: str, options: str = "") -> Callable[[Translation], Translation]:
    """Any option that is not named in `options` must be zero, or the operator runs on the host."""

    def register(translation: Translation) -> Translation:
        OPERATORS.update(dict.fromkeys(kinds, Translator(translation, tuple(options.split()))))
        return translation

    return register


def translate(call: Call) -> None:
    if call.operator.is_custom or call.kind not in OPERATORS:
        raise Unsupported("the chip has no such operator")
    translator, values = OPERATORS[call.kind], call.builder.values
    for name, value in call.operator.options.items():
        if value and name not in translator.options:
            raise Unsupported(f"it has {name} set")
    computed = []
    for stored in (stored for stored in call.inputs if stored and not stored.tensor.is_state):
        if stored.name not in values:
            call.require(stored.in_file, f"'{stored.name}', which nothing writes")
            raise Unsupported(f"'{stored.name}' is {stored.tensor.oddity or stored.tensor.dtype}")
        if not values[stored.name].static:
            raise Unsupported(f"the shape of '{stored.name}' depends on the data")
        computed += [] if values[stored.name].constant else [stored]
    for stored in (*computed, *call.outputs) if computed and call.kind != "SHAPE" else ():
        if stored.tensor.dtype not in ("float32", "float16", *BYTE_TYPES):
            raise Unsupported(f"'{stored.name}' is {stored.tensor.dtype}")
    translator.translation(call)
