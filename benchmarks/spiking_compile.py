"""Time and memory of whole commands on two networks for a 2x128x128 event camera, with random weights.

A network that is refused runs on the chip that the refusal's options give.
"""

import re
import sys
import tempfile
from pathlib import Path

import nir
import numpy as np
from measuring import measured

import gridbeat
from gridbeat.errors import FitError

SENSOR, STEPS, EVENT_RATE = (2, 128, 128), 16, 0.03
NETWORKS = {
    "1.06M weights": ("pool 4", "16c5", "pool 2", "32c3", "pool 2", "512", "11"),
    "128 channels": (*("128c3", "pool 2") * 5, "11"),
}


def graph(layers, shape=SENSOR):
    random, nodes, window = np.random.default_rng(0), [nir.Input(np.array(shape))], 1

    def weights(*sizes):
        return random.normal(0, 1 / np.sqrt(np.prod(sizes[1:])) / window, sizes).astype(np.float32)

    for layer in layers:
        if layer.startswith("pool"):
            window = int(layer.split()[1])
            nodes.append(nir.SumPool2d(np.full(2, window), np.full(2, window), np.zeros(2, int)))
            shape = (shape[0], shape[1] // window, shape[2] // window)
            continue
        if "c" in layer:
            filters, side = map(int, layer.split("c"))
            nodes.append(
                nir.Conv2d(shape[1:], weights(filters, shape[0], side, side), 1, side // 2, 1, 1, np.zeros(filters))
            )
            shape = (filters, *shape[1:])
        else:
            nodes += [nir.Flatten({"input": np.array(shape)}, 0), nir.Linear(weights(int(layer), np.prod(shape)))]
            shape = (int(layer),)
        nodes.append(nir.IF(r=np.ones(shape, np.float32), v_threshold=np.ones(shape, np.float32)))
        window = 1
    return nir.NIRGraph.from_list(*nodes, nir.Output(np.array(shape)))


def main():
    with tempfile.TemporaryDirectory() as folder:
        model, samples, report = (Path(folder, name) for name in ("net.nir", "x.npy", "report.json"))
        np.save(samples, np.random.default_rng(1).random((1, STEPS, *SENSOR)) < EVENT_RATE)
        for name, layers in NETWORKS.items():
            nir.write(model, graph(layers))
            settings = ["--set", "spiking.cores=32"]
            try:
                gridbeat.compile(model, gridbeat.load_chip("edge", {"spiking.cores": 32}))
            except FitError as error:
                settings += re.findall(r"--set|spiking\.\w+=\d+", str(error))
            print(f"{name}, on edge with {' '.join(settings)}")
            for command, *options in ["compile"], ["run", "--input", samples, "--json", report]:
                cost = measured([sys.executable, "-m", "gridbeat", command, model, *settings, *options])
                print(f"  {command}: {cost.cpu:.1f} CPU seconds, {cost.megabytes:,.0f} MiB", flush=True)
            found = gridbeat.report.Report.model_validate_json(report.read_text())
            counts = found.spiking.model_dump(include={"neurons", "synapses", "stored_weights", "synaptic_events"})
            print(
                f"  {STEPS} steps, {found.cycles:,} cycles, " + ", ".join(f"{n:,} {key}" for key, n in counts.items())
            )


if __name__ == "__main__":
    main()
