"""Each operator states the attributes that it handles. Any other, or any other value, sends the node to the host."""

from collections.abc import Collection

from gridbeat.npu.frontend.network import Node, Unsupported

Handled = dict[str, Collection[object] | None]
"""The values of each attribute, or None for all."""

FLAG = (0, 1)


def handles(*names: str, **values: Collection[object]) -> Handled:
    return {**dict.fromkeys(names), **values}


NONE = handles()
WINDOW = handles(
    "kernel_shape", "strides", "dilations", "pads", auto_pad=("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
)


def require_handled(node: Node, handled: Handled) -> None:
    for name, value in node.attributes.items():
        if name not in handled:
            raise Unsupported(f"it has the attribute {name}")
        if (allowed := handled[name]) is not None and value not in allowed:
            raise Unsupported(f"its {name} is {value}")
