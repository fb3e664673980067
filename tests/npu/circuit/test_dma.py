"""The DMA engine and the buffer in Amaranth's simulator, against the simulator's bytes and the timing model."""

import random
from collections import deque

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import wiring
from support.assembly import DATA_BYTE, assemble, geometry
from support.stepping import simulate
from support.transfers import random_shape, random_transfer, whole_words

from gridbeat.npu import machine, timing
from gridbeat.npu.circuit.buffer import Buffer
from gridbeat.npu.circuit.dma import Dma
from gridbeat.npu.circuit.formats import operand_names
from gridbeat.npu.circuit.parts import drive, register
from gridbeat.npu.machine import Operand
from gridbeat.npu.sim import Simulator
from gridbeat.npu.sim.dma import UNSPECIFIED

WORDS = 160
PAGE = DATA_BYTE + 4096
SLOW_CASES = [(1, 1, 1, 1, None), (2, 4, 4, 2, None), (1, 8, 4, 1, "random"), (16, 64, 128, 40, None)]


class Dram:
    """The memory that the manual's timing rules describe, or one whose channels are `willing` only at times."""

    def __init__(self, port, g, image, willing):
        self.port, self.g, self.image, self.willing = port, g, image, willing
        self.reads, self.writes, self.beats, self.responses = deque(), deque(), deque(), deque()

    def offer(self, context, now):
        port, size = self.port, self.g.beat_bytes
        for channel in port.ar, port.aw, port.w:
            context.set(channel.ready, self.willing())
        context.set(port.r.valid, bool(self.reads) and self.reads[0][0] <= now and self.willing())
        context.set(port.b.valid, bool(self.responses) and self.responses[0] <= now and self.willing())
        if self.reads:
            context.set(port.r.payload.data, int.from_bytes(self.image[self.reads[0][1] :][:size], "little"))

    def take(self, context, now):
        port, size, due = self.port, self.g.beat_bytes, now + self.g.dram_latency
        ar, r, aw, w, b = (
            context.get(channel.payload) if context.get(channel.valid) and context.get(channel.ready) else None
            for channel in (port.ar, port.r, port.aw, port.w, port.b)
        )
        if ar is not None:
            self.reads += [(due, ar.addr + size * beat) for beat in range(ar.len + 1)]
        if aw is not None:
            self.writes += [(aw.addr + size * beat, beat == aw.len) for beat in range(aw.len + 1)]
        if w is not None:
            self.beats.append(w)
        for answer, answers in (r, self.reads), (b, self.responses):
            if answer is not None:
                answers.popleft()
        while self.writes and self.beats:
            (address, last), beat = self.writes.popleft(), self.beats.popleft()
            assert beat.last == last
            for byte, value in enumerate(beat.data.to_bytes(size, "little")):
                if beat.strb >> byte & 1:
                    self.image[address + byte] = value
            self.responses += [due] * last


class DramThatWaitsForData(Dram):
    """Takes a write address only when its first beat is offered, and only then that beat, as AXI4 lets a slave do."""

    def offer(self, context, now):
        super().offer(context, now)
        context.set(self.port.aw.ready, context.get(self.port.w.valid) and not self.writes)
        context.set(self.port.w.ready, bool(self.writes))


def program(g, seed):
    """Pieces are saved from words that were loaded whole, and loaded into words that are then saved whole."""
    rng = np.random.default_rng(seed)

    def several(kind, byte, first):
        shapes = (random_shape(rng, g) for _ in range(100))
        fitting = [shape for shape in shapes if shape["blocks"] * shape["block_words"] <= WORDS // 5][:10]
        places = rng.integers(first, first + WORDS * 4 // 5, len(fitting)).tolist()
        return [random_transfer(rng, kind, s, byte, buffer=Operand(at)) for s, at in zip(fitting, places, strict=True)]

    saves = [t for number in range(2) for t in several(machine.Save, PAGE + 4096 * (1 + number), 0)]
    return [
        whole_words(machine.Load, g, DATA_BYTE, WORDS),
        *several(machine.Load, PAGE, WORDS),
        *[machine.Load(dram=Operand(PAGE + byte), buffer=Operand(2 * WORDS - 1 - byte)) for byte in range(20)],
        *saves,
        whole_words(machine.Save, g, PAGE + 3 * 4096, WORDS, buffer=Operand(WORDS)),
    ]


def run_circuit(g, image, transfers, earliest, willing, memory):
    """Starts each transfer as soon as the engine is free, from its `earliest` cycle. Gives starts and finishes."""
    m, starts, finishes = Module(), [], []
    m.submodules.dma = dma = Dma(g)
    m.submodules.buffer = buffer = Buffer(g)
    wiring.connect(m, dma.buffer, buffer.dma)
    drive(m, dma.issue, current=register(m, dma.issue.head, "current", when=dma.issue.start))
    dram = memory(dma.axi, g, image, willing)

    async def bench(context):
        for now in range(earliest[0], earliest[0] + 50_000):
            waiting = len(starts) < len(transfers) and earliest[len(starts)] <= now
            if waiting:
                head = transfers[len(starts)]
                operands = [getattr(head, name).offset for name in operand_names(type(head))]
                word = int.from_bytes(machine.encode([head]), "little")
                context.set(dma.issue.head, {"word": word, "operands": operands})
            dram.offer(context, now)
            context.set(dma.issue.start, starting := waiting and context.get(dma.progress.free))
            starts.extend([now] * starting)
            finishes.extend([now + 1] * context.get(dma.progress.finishing))
            dram.take(context, now)
            if len(finishes) == len(transfers):
                return
            await context.tick()

    simulate(m, bench)
    return starts, finishes


@pytest.mark.parametrize(
    ("processors", "word", "beat", "latency", "stalls"),
    [
        *[(2, 8, 2, 3, None), (5, 2, 8, 150, None), (1, 2, 16, 5, "random"), (1, 4, 8, 2, "for data")],
        *[pytest.param(*case, marks=pytest.mark.slow) for case in SLOW_CASES],
    ],
)
def test_pieces_of_any_shape_move_as_in_the_simulator_and_in_its_cycles(processors, word, beat, latency, stalls):
    g = geometry(processors, word, word, word, beat, dram_latency=latency)
    transfers = program(g, seed=word + beat)
    simulator = Simulator(binary := assemble(g, *transfers))
    simulator.dram[DATA_BYTE:] = np.random.default_rng(0).integers(
        UNSPECIFIED + 1, 256, len(simulator.dram) - DATA_BYTE
    )
    image, draw = simulator.dram.copy(), random.Random(0)
    simulator.run({})
    moments = [each for each in timing.trace(binary) if binary.instructions[each.position] in transfers]
    earliest = [each.dispatch + machine.latency.QUEUE for each in moments]

    memory = DramThatWaitsForData if stalls == "for data" else Dram
    starts, finishes = run_circuit(
        g, image, transfers, earliest, lambda: stalls != "random" or draw.random() < 0.4, memory
    )
    specified = simulator.dram != UNSPECIFIED
    np.testing.assert_array_equal(image[specified], simulator.dram[specified])
    assert len(finishes) == len(transfers)
    if not stalls:
        assert (starts, finishes) == ([each.start for each in moments], [each.finish for each in moments])
