import numpy as np
import pytest
from support.assembly import geometry
from support.stepping import step_through

from gridbeat.npu.circuit.buffer import Buffer, save_latency
from gridbeat.npu.machine.latency import BUFFER_READ

WORDS = 24


@pytest.mark.parametrize(
    ("built", "processors", "dram_bytes"),
    [(1, 1, 2), (3, 3, 2), (3, 3, 8), (4, 4, 8), (5, 5, 4), (9, 3, 2), (9, 1, 4), (9, 3, 8)],
)
def test_every_port_moves_a_word_a_cycle_while_all_the_others_do(built, processors, dram_bytes):
    """Each port writes a run of its own, and then reads the next port's. The DMA engine is the last."""
    g, rng = geometry(built, 2, 2, 2, dram_bytes), np.random.default_rng(0)
    buffer, lanes, ports = Buffer(g), g.dma_ports, processors + 1
    starts = [100 * port + int(rng.integers(g.banks)) for port in range(ports)]
    data = rng.integers(0, 1 << 16, (ports, WORDS), dtype=np.uint16)
    reading = WORDS + 3 * g.banks
    reads, answers = ([getattr(port.fill, name) for port in buffer.ports] for name in ("read", "word"))
    writes = [port.store.write for port in buffer.ports]
    quiet = [(port, {}) for port in (*reads, *writes, buffer.dma.beat)]
    cycles = [list(quiet) for _ in range(2 * reading)]

    def first_cycle(processor, address, earliest):
        return earliest + (address - g.place(processor) - earliest) % g.rotation(processors)

    for port in range(processors):
        own, other = starts[port], starts[port + 1]
        for word in range(WORDS):
            write = {"enables": 0b11, "valid": 1, "address": own + word, "data": int(data[port, word])}
            cycles[first_cycle(port, own, 0) + word].append((writes[port], write))
            read = {"valid": 1, "address": other + word}
            cycles[first_cycle(port, other, reading) + word].append((reads[port], read))
    for beat, words in enumerate(data[-1].reshape(-1, lanes)):
        every, value = (1 << lanes) - 1, int.from_bytes(words.tobytes(), "little")
        written = {"lanes": every, "ends_word": 1, "data": value}
        cycles[beat].append((buffer.dma.beat, {**written, "address": starts[-1] + beat * lanes}))
        cycles[reading + beat].append(
            (buffer.dma.beat, {"lanes": every, "address": starts[0] + beat * lanes, "saving": 1})
        )

    seen = step_through(buffer, cycles, words=answers, saved=buffer.dma.saved)
    for port in range(processors):
        first = first_cycle(port, starts[port + 1], reading) + BUFFER_READ
        assert [words[port] for words in seen["words"][first : first + WORDS]] == data[port + 1].tolist()
    saved = seen["saved"][reading + save_latency(g) :][: WORDS // lanes]
    assert b"".join(beat.to_bytes(dram_bytes, "little") for beat in saved) == data[0].tobytes()


@pytest.mark.parametrize("processors", [1, 2, 3, 7, 12, 13, 256])
@pytest.mark.parametrize("dram_bytes", [1, 2, 8, 128])
def test_no_two_ports_have_the_same_place(processors, dram_bytes):
    g = geometry(processors, 2, 2, 2, dram_bytes)
    places = [g.place(processor) for processor in range(processors)] + list(range(0, g.banks, g.dma_spacing))
    assert len(set(places)) == len(places) >= processors + g.dma_ports
    assert max(places) < g.banks
    assert all(g.rotation(used) // 2 <= places[used - 1] < g.rotation(used) for used in range(1, processors + 1))
