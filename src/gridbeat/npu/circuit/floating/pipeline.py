"""What the pieces of a float unit's arithmetic share: their ports, and registers that count cycles."""

from typing import Any, ClassVar

from amaranth import Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from gridbeat.npu.circuit.parts import drive, history, register, wire


class Pipeline:
    """A register loads only when a `valid` value passes, so an idle stage does not toggle."""

    def __init__(self, m: Module, valid: Any) -> None:
        self.m, self.valid, self.cycle = m, valid, 0

    def wire(self, value: Any, name: str, shape: Any = None) -> Any:
        return wire(self.m, value, name, shape)

    def clock(self, **values: Any) -> list[Any]:
        """Ends a cycle, and returns the values' registers."""
        self.cycle += 1
        registers = [
            register(self.m, Value.cast(value), f"{name}_{self.cycle}", when=self.valid)
            for name, value in values.items()
        ]
        self.valid = history(self.m, self.valid, 1, f"valid_{self.cycle}")[1]
        return registers


class Operator(wiring.Component):
    """Takes its `inputs` in any cycle with `valid`. The `result` comes with `done`, `latency` cycles later.

    It stays until the next.
    """

    latency: ClassVar[int]

    def __init__(self, result: Any, **inputs: Any) -> None:
        members = {name: In(shape) for name, shape in inputs.items()}
        super().__init__({"valid": In(1), **members, "done": Out(1), "result": Out(result)})

    def work(self, pipe: Pipeline) -> Any:
        """The result, in the cycle before it is due."""
        raise NotImplementedError

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pipe = Pipeline(m, self.valid)
        (result,) = pipe.clock(result=self.work(pipe))
        assert pipe.cycle == self.latency
        drive(m, self, result=result, done=pipe.valid)
        return m
