"""What every reader offers."""

from typing import Protocol

from gridbeat.npu.frontend.network import Network, Shape
from gridbeat.npu.graph import Signature


class Source(Protocol):
    inputs: list[Signature]
    """As the file declares them, with the batch axis; -1 is an unknown size."""
    outputs: list[Signature]

    def build(self, shapes: dict[str, Shape]) -> Network: ...
