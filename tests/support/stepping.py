"""A circuit in Amaranth's simulator as a plain function from each cycle's inputs to each cycle's outputs."""

from amaranth import Value
from amaranth.sim import Simulator


def simulate(circuit, bench):
    simulator = Simulator(circuit)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()


def step_through(circuit, cycles, **watched):
    """`cycles` has a list of (port, value) for each cycle; a port keeps its value. Gives the watched ports' values."""
    seen = {name: [] for name in watched}

    async def bench(context):
        for inputs in cycles:
            for port, value in inputs:
                if isinstance(value, dict):
                    context.set(port, value)
                else:
                    context.set(Value.cast(port), int(value))
            for name, ports in watched.items():
                seen[name].append(
                    [context.get(port) for port in ports] if isinstance(ports, list) else context.get(ports)
                )
            await context.tick()

    simulate(circuit, bench)
    return seen
