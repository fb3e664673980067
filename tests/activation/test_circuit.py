import numpy as np
import pytest
from amaranth import Fragment
from amaranth.sim import Simulator
from support.activation import expected_results, random_operands

from gridbeat.activation import LATENCY, ActivationUnit, Mode
from gridbeat.activation.circuit import ActivationPipeline

UNIT = ActivationUnit()


def run(unit, operands, modes=Mode):
    """Feeds a value each cycle. Returns the results, the cycles at which they came, and the stages that toggled."""
    pipeline = ActivationPipeline(unit, modes)
    simulator = Simulator(Fragment.get(pipeline, None))
    count = len(operands["x"])
    results, cycles, toggled = [], [], set()

    async def bench(ctx):
        for cycle in range(count + unit.latency + 2):
            ctx.set(pipeline.valid, cycle < count)
            for name, values in operands.items():
                ctx.set(getattr(pipeline, name), int(values[cycle % count]))
            if ctx.get(pipeline.done):
                results.append(ctx.get(pipeline.result))
                cycles.append(cycle)
            toggled.update(name for name, stage in pipeline.stages.items() if any(map(ctx.get, stage.registers)))
            await ctx.tick()

    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    return np.array(results), cycles, toggled


@pytest.mark.parametrize("unit", [UNIT, ActivationUnit(8, 4), ActivationUnit(13, 11), ActivationUnit(9, 2, 2)], ids=str)
def test_the_circuit_gives_the_models_result_every_cycle_in_mixed_modes(unit):
    operands = random_operands(unit, 200)
    results, cycles, _ = run(unit, operands)
    assert np.array_equal(results, expected_results(unit, **operands))
    assert cycles == list(range(unit.latency, unit.latency + 200))


def test_the_declared_latency_is_the_default_units():
    assert UNIT.latency == LATENCY == 22


@pytest.mark.parametrize(
    ("modes", "idle"),
    [
        ((Mode.RELU, Mode.LEAKY_RELU), {"exponential", "fraction"}),
        ((Mode.NORMALISE,), {"exponential"}),
        ((Mode.SIGMOID,), set()),
    ],
)
def test_the_registers_of_idle_stages_hold_still(modes, idle):
    _, _, toggled = run(UNIT, random_operands(UNIT, 40, modes=modes))
    assert toggled == set(UNIT.stage_latencies) - idle


@pytest.mark.parametrize("modes", [(Mode.LEAKY_RELU,), (Mode.TANH,), (Mode.SOFTMAX, Mode.NORMALISE)])
def test_a_build_with_fewer_modes_gives_the_same_results(modes):
    operands = random_operands(UNIT, 30, modes=modes)
    assert np.array_equal(run(UNIT, operands, modes)[0], expected_results(UNIT, **operands))
