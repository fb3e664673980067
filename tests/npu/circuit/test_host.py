"""The AXI4-Lite registers."""

import pytest
from support.stepping import simulate

from gridbeat.npu.circuit.host import OFFSETS, Host
from gridbeat.npu.circuit.registers import Status


async def send(context, host, channel, **payload):
    for name, value in {**payload, "valid": 1}.items():
        context.set(getattr(host, channel + name), value)
    await context.tick().until(getattr(host, f"{channel}ready"))
    context.set(getattr(host, f"{channel}valid"), 0)


async def take(context, host, channel, port):
    """Keeps the answer waiting for a while first."""
    await context.tick().repeat(3)
    context.set(getattr(host, f"{channel}ready"), 1)
    (value,) = await context.tick().sample(port).until(getattr(host, f"{channel}valid"))
    context.set(getattr(host, f"{channel}ready"), 0)
    return value


async def write(context, host, name, value, strobes=0b1111, order=("aw", "w")):
    payloads = {"aw": {"addr": OFFSETS[name]}, "w": {"data": value, "strb": strobes}}
    for channel in order:
        await send(context, host, channel, **payloads[channel])
    assert await take(context, host, "b", host.bresp) == 0


async def read(context, host, name):
    await send(context, host, "ar", addr=OFFSETS[name])
    return await take(context, host, "r", host.rdata)


async def pulse(context, *ports):
    for value in (1, 0):
        for port in ports:
            context.set(port, value)
        await context.tick()


@pytest.mark.parametrize("order", [("aw", "w"), ("w", "aw")])
def test_the_base_takes_strobed_bytes_and_stays_on_a_page(order):
    host = Host()

    async def bench(context):
        await write(context, host, "dram_base", 0x12345678, order=order)
        assert await read(context, host, "dram_base") == 0x12345000
        await write(context, host, "dram_base", 0xFFFFFFFF, strobes=0b0100, order=order)
        assert await read(context, host, "dram_base") == 0x12FF5000

    simulate(host, bench)


def test_a_run_is_counted_and_cannot_be_disturbed():
    host = Host()

    async def bench(context):
        assert await read(context, host, "status") == 0
        await write(context, host, "control", 1)
        context.set(host.mark.layers, 2)
        context.set(host.run.halt.layers, 3)
        await pulse(context, host.mark.valid)
        marked = context.get(host.cycles) - 2
        await write(context, host, "control", 1)
        await write(context, host, "dram_base", 0x1000)
        assert [await read(context, host, name) for name in ("layers", "mark_low", "dram_base")] == [2, marked, 0]
        assert await read(context, host, "status") == Status.BUSY

        halted = context.get(host.cycles)
        await pulse(context, host.run.halt.valid)
        assert await read(context, host, "status") == Status.DONE
        assert [await read(context, host, name) for name in ("cycles_low", "cycles_high", "layers")] == [halted, 0, 5]

        await write(context, host, "control", 1)
        assert [await read(context, host, name) for name in ("status", "layers")] == [Status.BUSY, 0]
        await pulse(context, host.dram_error)
        assert await read(context, host, "status") == Status.DONE | Status.DRAM_ERROR
        await write(context, host, "control", 1)
        assert await read(context, host, "status") == Status.BUSY

    simulate(host, bench)
