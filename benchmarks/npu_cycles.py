"""The cycles of two well-known networks, and of each mechanism's baseline. They are exact, and the same on any host.

python benchmarks/npu_cycles.py mobilenet_v2_int8.tflite resnet18.onnx
"""

import sys

import gridbeat


def main(mobilenet_path: str, resnet_path: str) -> None:
    mobilenet, resnet = gridbeat.load_model(mobilenet_path), gridbeat.load_model(resnet_path)
    cases = [
        ("MobileNetV2", mobilenet, "edge", {}),
        ("MobileNetV2", mobilenet, "edge", {"depthwise": "spaced"}),
        ("MobileNetV2", mobilenet, "edge", {"depthwise": "dense"}),
        ("MobileNetV2", mobilenet, "tiny", {}),
        ("MobileNetV2", mobilenet, "server", {}),
        ("ResNet-18", resnet, "edge", {}),
        ("ResNet-18", resnet, "server", {}),
        ("ResNet-18", resnet, "server", {"allocation": "even"}),
    ]
    print("| model | chip | option | cycles | of those, depthwise | utilisation |\n|---|---|---|--:|--:|--:|")
    for name, model, chip, options in cases:
        report = gridbeat.estimate(model, chip, **options)
        depthwise = sum(layer.cycles for layer in report.layers if layer.kind == "depthwise")
        flags = " ".join(f"`--{option} {value}`" for option, value in options.items())
        print(f"| {name} | `{chip}` | {flags} | {report.cycles:,} | {depthwise:,} | {report.utilization:.1%} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
