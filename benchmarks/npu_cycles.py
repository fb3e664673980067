"""The cycles of well-known networks, and of each mechanism's baseline. They are exact, and the same on any host.

python benchmarks/npu_cycles.py FOLDER

The folder holds the files that MODELS names.
"""

import sys
from pathlib import Path

import gridbeat

MODELS = {
    "MobileNetV2": "mobilenet_v2_int8.tflite",
    "ResNet-18": "resnet18_no_weights.onnx",
    "FastestDet": "fastestdet.onnx",
    "RetinaFace": "retinaface.onnx",
    "keywords": "kws_int8.tflite",
    "wake words": "vww_int8.tflite",
    "anomalies": "ad01_int8.tflite",
}
SMALL_BUFFER = {"memory.buffer_kib": 384}
CASES = [
    *[("MobileNetV2", chip, {}, {}) for chip in ("edge", "tiny", "server")],
    *[("MobileNetV2", "edge", {}, {"depthwise": mode}) for mode in ("spaced", "dense")],
    ("MobileNetV2", "edge", SMALL_BUFFER, {}),
    ("MobileNetV2", "edge", SMALL_BUFFER, {"fusion": "off"}),
    ("MobileNetV2", "edge", SMALL_BUFFER | {"memory.dram_latency": 500}, {}),
    *[("ResNet-18", chip, {}, {}) for chip in ("edge", "server")],
    *[("ResNet-18", "server", {}, {"allocation": allocation}) for allocation in ("balanced", "even")],
    *[(name, "edge", {}, {}) for name in list(MODELS)[2:]],
]


def main(folder: str) -> None:
    models = {name: gridbeat.load_model(Path(folder, file)) for name, file in MODELS.items()}
    print("| model | chip | option | cycles | `limit_cycles` | depthwise | utilisation | DRAM, MB | energy, uJ |")
    print("|---|---|---|--:|--:|--:|--:|--:|--:|")
    for name, preset, keys, options in CASES:
        report = gridbeat.estimate(models[name], gridbeat.load_chip(preset, keys), **options)
        depthwise = sum(layer.cycles for layer in report.layers if layer.kind == "depthwise")
        moved = report.events["dram_read_bytes"] + report.events["dram_write_bytes"]
        chip = ", ".join([f"`{preset}`", *(f"`{key.split('.')[1]}` {value}" for key, value in keys.items())])
        flags = " ".join(f"`--{option} {value}`" for option, value in options.items())
        figures = f"{report.cycles:,} | {report.limit_cycles:,} | {depthwise:,} | {report.utilization:.1%}"
        print(f"| {name} | {chip} | {flags} | {figures} | {moved / 1e6:.2f} | {report.energy_uj:,.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
