"""The unquantised model, against which the chip's outputs are judged."""

from functools import cached_property

from gridbeat.errors import InternalError, ModelError, ToolError
from gridbeat.npu.frontend.network import Network
from gridbeat.npu.frontend.runtime import Relay, Runner
from gridbeat.npu.graph import Array


class FloatModel:
    """The untouched file in its own runtime. Where that cannot be had, the network stands in, and a note says so."""

    def __init__(self, network: Network, untouched: Runner | None) -> None:
        self._network, self._untouched = network, untouched
        self.inputs = network.inputs
        self.notes: list[str] = []

    def run(self, feeds: dict[str, Array]) -> dict[str, Array]:
        if self._untouched:
            try:
                return self._checked(self._untouched.run(feeds))
            except (ModelError, ToolError) as error:
                self._untouched = None
                self.notes.append(
                    f"The file's own runtime could not run it: {error}. So the float model is gridbeat's reading of "
                    "the file, and the comparison checks only the quantisation."
                )
        return self._rewritten.run(feeds)

    @cached_property
    def _rewritten(self) -> Relay:
        return Relay(self._network, self._network.nodes, self._network.outputs)

    def _checked(self, outputs: dict[str, Array]) -> dict[str, Array]:
        for name, array in outputs.items():
            if (value := self._network.values[name]).static and array.shape != value.shape:
                raise InternalError(
                    f"output '{name}' has the shape {array.shape} in the file's own runtime, and {value.shape} here. "
                    "This is a fault in gridbeat, not in your files; please report it"
                )
        return outputs
