"""How closely each model in $GRIDBEAT_DATA/models agrees with its own runtime on `edge`, as a Markdown table."""

import os
import sys
from pathlib import Path

import numpy as np

import gridbeat

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.real_samples import samples_for
from support.runtimes import cosine, run_litert, run_onnxruntime

SAMPLES = 100
NO_RUNTIME = ("person_detect", "resnet18_no_weights")
NOT_CLASSIFIERS = ("ad01", "fastestdet", "mujoco", "ultraface")


def main() -> None:
    data = Path(os.environ["GRIDBEAT_DATA"])
    print("| model | same top-1 | cosine similarity |\n|---|---|---|")
    for path in sorted((data / "models").iterdir()):
        if path.name.startswith(NO_RUNTIME):
            continue
        x = samples_for(data, path.name, SAMPLES)
        results = list(gridbeat.compile(path, gridbeat.load_chip("edge")).run(x).outputs.values())
        expected = (run_litert if path.suffix == ".tflite" else run_onnxruntime)(path, x)
        same = np.mean(results[0].argmax(axis=-1) == expected[0].argmax(axis=-1))
        top = "" if path.name.startswith(NOT_CLASSIFIERS) else f"{same:.0%}"
        print(f"| `{path.name}` | {top} | {min(map(cosine, results, expected)):.4f} |", flush=True)


if __name__ == "__main__":
    main()
