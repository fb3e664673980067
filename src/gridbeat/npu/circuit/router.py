"""The way from the processors' ports to the buffer's banks, and back."""

from typing import Any

from amaranth import Cat, Module, Mux
from amaranth.utils import exact_log2

from gridbeat.npu.circuit.parts import delayed, wire


class Router:
    """Takes each valid request from its place to the bank of its address, as `arrivals`, in the same cycle.

    It is a barrel shifter in which each request steers itself: stage s moves it 2 ** s further if its distance has that
    bit. In a rotation of R all distances are equal modulo R, so the first stages move all requests together; those then
    differ modulo R, and the later stages move by multiples of R. So no two ever meet, whatever R is.
    """

    def __init__(self, m: Module, banks: int, requests: dict[int, Any], name: str) -> None:
        self._m, self._banks, self._name = m, banks, name
        stages = exact_log2(banks)
        layout = next(iter(requests.values())).shape()
        level = {
            place: (
                request.valid,
                wire(m, request.address - place, f"{name}_distance{place}", stages),
                request.as_value(),
            )
            for place, request in requests.items()
        }
        self._moves: list[dict[int, Any]] = []
        """For each stage, whether the request at each position that can have one moves on."""
        for stage in range(stages):
            moves = {
                at: wire(m, valid & distance[stage], f"{name}_moves{stage}_{at}")
                for at, (valid, distance, _) in level.items()
            }
            following = {}
            for at in range(banks):
                origin = (at - (1 << stage)) % banks
                if at in level or origin in level:
                    comes, stays = moves.get(origin, 0), level[at][0] & ~moves[at] if at in level else 0
                    (_, *moved), (_, *kept) = level.get(origin) or level[at], level.get(at) or level[origin]
                    parts = (
                        comes | stays,
                        *(
                            one if one is other else Mux(comes, one, other)
                            for one, other in zip(moved, kept, strict=True)
                        ),
                    )
                    following[at] = tuple(
                        wire(m, part, f"{name}{stage}_{at}_{index}") for index, part in enumerate(parts)
                    )
            self._moves.append(moves)
            level = following
        self.arrivals = [_with_valid(layout, level[bank][2], level[bank][0]) for bank in range(banks)]

    def answers(self, words: list[Any], cycles: int) -> dict[int, Any]:
        """By place, the word of the bank that the place's request went to `cycles` earlier."""
        m, level = self._m, dict(enumerate(words))
        for stage, moves in reversed(list(enumerate(self._moves))):
            earlier = {}
            for at, moving in moves.items():
                moved = delayed(m, moving, cycles, f"{self._name}_moved{stage}_{at}")
                earlier[at] = wire(
                    m, Mux(moved, level[(at + (1 << stage)) % self._banks], level[at]), f"answer{stage}_{at}"
                )
            level = earlier
        return level


def _with_valid(layout: Any, request: Any, valid: Any) -> Any:
    """A request that has moved on leaves a copy behind, so its own first bit, `valid`, is replaced."""
    assert layout["valid"].offset == 0
    return layout(Cat(valid, request[1:]))
