"""Time and memory to compile a convolutional spiking network of 100k neurons and 10M synapses for `server`."""

import resource
import time

import nir
import numpy as np

import gridbeat

SIDE, STEPS = 48, 20


def graph():
    random = np.random.default_rng(0)
    nodes, channels = [], 2
    for filters in (12, 12, 12, 12):
        weight = random.normal(0.2 / channels**1.5, 0.5 / channels**0.5, (filters, channels, 3, 3))
        ones = np.ones((filters, SIDE, SIDE))
        nodes += [nir.Conv2d((SIDE, SIDE), weight, 1, 1, 1, 1, np.zeros(filters)), nir.IF(r=ones, v_threshold=ones)]
        channels = filters
    pooled = np.array([channels, SIDE // 2, SIDE // 2])
    nodes += [
        nir.SumPool2d(np.array([2, 2]), np.array([2, 2]), np.array([0, 0])),
        nir.Flatten({"input": pooled}, start_dim=0),
        nir.Linear(random.normal(0, 0.02, (32, pooled.prod()))),
        nir.IF(r=np.ones(32), v_threshold=np.ones(32)),
    ]
    return nir.NIRGraph.from_list(*nodes)


def main():
    network = graph()
    start = time.process_time()
    program = gridbeat.compile(network, "server")
    compiled = time.process_time()
    report = program.run(np.random.default_rng(1).random((1, STEPS, 2, SIDE, SIDE)) < 0.05).report
    spiking = report.spiking
    print(f"{spiking.neurons:,} neurons and {spiking.synapses:,} synapses on {spiking.cores_used} cores")
    print(f"compiled in {compiled - start:.1f} CPU seconds")
    print(
        f"{STEPS} steps ({spiking.synaptic_events:,} events, {spiking.routed_packets:,} routed packets, "
        f"{report.cycles:,} cycles) in {time.process_time() - compiled:.1f} more"
    )
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    main()
