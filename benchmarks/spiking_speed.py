"""The spiking simulator's synaptic events a second, beside SANA-FE's on the same network.

4,096 LIF neurons with 64 random synapses each, about 2.5% firing, on 16 cores, for 1,000 steps. SANA-FE is GPL and no
dependency of gridbeat, so it runs from an environment of its own:

    python -m venv sanafe-env && sanafe-env/bin/pip install sanafe numpy
    python benchmarks/spiking_speed.py --sanafe sanafe-env/bin/python

Times are the best of three, in CPU seconds on one thread, without building the network.
"""

import argparse
import json
import subprocess
import time

import numpy as np

NEURONS, SYNAPSES, CORES, STEPS = 4096, 64, 16, 1000
KEEP, THRESHOLD = 0.95, 1024.0  # SANA-FE rounds voltages to 1/64, so they must be large
REPEATS = 3


def network():
    """Each synapse's source, target and weight, and each neuron's bias."""
    random = np.random.default_rng(0)
    targets = np.concatenate([random.choice(NEURONS, SYNAPSES, replace=False) for _ in range(NEURONS)])
    sources = np.repeat(np.arange(NEURONS), SYNAPSES)
    weights, bias = random.normal(0, 0.05, len(targets)), random.uniform(0.044, 0.067, NEURONS)
    return sources, targets, THRESHOLD * weights, THRESHOLD * bias


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def run_gridbeat():
    import nir

    import gridbeat
    from gridbeat.spiking.sim import Simulator
    from gridbeat.spiking.stimulus import Signals

    sources, targets, weights, bias = network()
    matrix, ones, tau = np.zeros((NEURONS, NEURONS), np.float32), np.ones(NEURONS), 1 / (1 - KEEP)
    matrix[targets, sources] = weights
    nodes = {
        "input": nir.Input(np.array([1])),
        "bias": nir.Affine(np.zeros((NEURONS, 1)), bias),
        "lif": nir.LIF(tau=tau * ones, r=tau * ones, v_leak=0 * ones, v_threshold=THRESHOLD * ones),
        "synapses": nir.Linear(matrix),
        "output": nir.Output(np.array([NEURONS])),
    }
    edges = [("input", "bias"), ("bias", "lif"), ("lif", "synapses"), ("synapses", "lif"), ("lif", "output")]
    chip = gridbeat.load_chip("edge", {"spiking.cores": CORES, "spiking.neurons_per_core": NEURONS // CORES})
    program = gridbeat.compile(nir.NIRGraph(nodes, edges), chip, dt=1)
    x = np.zeros((1, STEPS, 1), np.uint8)
    report = program.run(x).report
    simulator, (signal,) = Simulator(program.tables), Signals(x, program.network)
    stimulus = signal.encoded(program.quantised.most_input, 1)
    counts = {"spikes": report.spiking.spikes, "events": report.spiking.synaptic_events}
    return {
        label: {**counts, "seconds": min(timed(work)[0] for _ in range(REPEATS))}
        for label, work in {
            "gridbeat, simulator alone": lambda: simulator.run(stimulus),
            "gridbeat, with float model and report": lambda: program.run(x),
        }.items()
    }


def run_sanafe():
    import sanafe

    sources, targets, weights, bias = network()
    architecture, net = sanafe.load_loihi(), sanafe.Network()
    attributes = {"threshold": THRESHOLD, "leak_decay": KEEP, "reset": 0.0, "reset_mode": "hard", "force_update": True}
    group = net.create_neuron_group("lif", NEURONS, attributes, "loihi_sparse_synapse", soma_hw_name="loihi_lif")
    group.connect_neurons_sparse(group, {"weight": weights.tolist()}, np.c_[sources, targets].tolist())
    cores = architecture.cores()
    for number, neuron in enumerate(group):
        neuron.set_attributes(model_attributes={"bias": float(bias[number])})
        neuron.map_to_core(cores[number * CORES // NEURONS])

    def run(model):
        chip = sanafe.SpikingChip(architecture)
        chip.load(net)
        seconds, result = timed(lambda: chip.sim(STEPS, timing_model=model, processing_threads=1))
        return {"spikes": result["neurons_fired"], "events": result["spikes"], "seconds": seconds}

    return {
        f"SANA-FE, {model} timing": min((run(model) for _ in range(REPEATS)), key=lambda result: result["seconds"])
        for model in ("detailed", "simple")
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sanafe", metavar="PYTHON", help="an interpreter that can import sanafe")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        print("\n" + json.dumps(run_sanafe()))
        return
    results = {}
    if options.sanafe:
        peer = subprocess.run([options.sanafe, __file__, "--as-peer"], stdout=subprocess.PIPE, text=True, check=True)
        results = json.loads(peer.stdout.splitlines()[-1])
    results |= run_gridbeat()
    rates = {label: result["events"] / result["seconds"] for label, result in results.items()}
    print(f"{'':40}{'firing':>8}{'events':>12}{'seconds':>9}{'M events/s':>12}{'ratio':>8}")
    for label, result in results.items():
        print(
            f"{label:40}{result['spikes'] / NEURONS / STEPS:8.2%}{result['events']:12,}{result['seconds']:9.3f}"
            f"{rates[label] / 1e6:12.2f}{rates[label] / next(iter(rates.values())):8.1f}"
        )


if __name__ == "__main__":
    main()
