"""Runs inside Icarus, under cocotb: cocotbext-axi's master starts the NPU, and its memory is the DRAM."""

import itertools
import json
import logging
import random
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AddressSpace, AxiBus, AxiLiteBus, AxiLiteMaster, AxiSlave, MemoryRegion

BASE, WRONG_BASE = 0x4000_0000, 0x5000_0000
CONTROL, STATUS, DRAM_BASE = 0x00, 0x04, 0x08


def stall_all_channels(port, draw):
    writing, reading = port.write_if, port.read_if
    for channel in writing.aw_channel, writing.w_channel, writing.b_channel, reading.ar_channel, reading.r_channel:
        channel.set_pause_generator(itertools.cycle([draw.random() < 0.3 for _ in range(101)]))


@cocotb.test(timeout_time=200_000, timeout_unit="step")
async def run_at_a_wrong_base_and_then_at_the_right_one(npu):
    """It reads `image`, and writes `dram` and the two runs' `statuses`."""
    logging.disable(logging.WARNING)
    image, space, draw = Path("image").read_bytes(), AddressSpace(1 << 32), random.Random(0)
    space.register_region(MemoryRegion(len(image)), BASE)
    await space.write(BASE, image)

    npu.rst.value = 1
    Clock(npu.clk, 2, "step").start(start_high=False)
    await ClockCycles(npu.clk, 2)
    host = AxiLiteMaster(AxiLiteBus.from_prefix(npu, "s_axil"), npu.clk, npu.rst)
    memory = AxiSlave(AxiBus.from_prefix(npu, "m_axi"), npu.clk, npu.rst, target=space)
    for port in host, memory:
        stall_all_channels(port, draw)
    await ClockCycles(npu.clk, 2)
    npu.rst.value = 0

    statuses = []
    for base in WRONG_BASE, BASE:
        await host.write_dword(DRAM_BASE, base)
        await host.write_dword(CONTROL, 1)
        await RisingEdge(npu.done)
        statuses.append(await host.read_dword(STATUS))
    Path("dram").write_bytes(await space.read(BASE, len(image)))
    Path("statuses").write_text(json.dumps(statuses))
