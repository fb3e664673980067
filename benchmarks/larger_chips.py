"""What doubling one part of a preset does to each model's cycles. They are exact, and the same on any host.

python benchmarks/larger_chips.py MODEL...
"""

import sys
from pathlib import Path

import gridbeat

KEYS = (
    "npu.processors",
    *(f"memory.{memory}_kib" for memory in ("row", "column", "accumulator", "buffer", "program")),
    "memory.dram_bytes",
    "memory.port_bytes",
)
WIDEST_DRAM = 128


def main(*paths: str) -> None:
    ratios: dict[str, list[tuple[float, str]]] = {key: [] for key in KEYS}
    for path in paths:
        model = gridbeat.load_model(path)
        for preset in "tiny", "edge", "server":
            chip = gridbeat.load_chip(preset)
            cycles = gridbeat.estimate(model, chip).cycles
            for key in KEYS:
                table, name = key.split(".")
                doubled = 2 * getattr(getattr(chip, table), name)
                if name != "dram_bytes" or doubled <= WIDEST_DRAM:
                    larger = gridbeat.estimate(model, gridbeat.load_chip(preset, {key: doubled})).cycles
                    ratios[key].append((larger / cycles, f"{Path(path).stem} on `{preset}`"))
    print("| doubled | cases | over 3% slower | the worst |\n|---|--:|--:|---|")
    for key, found in ratios.items():
        ratio, case = max(found)
        worst = f"{ratio - 1:+.1%}, {case}" if ratio > 1.0005 else "none slower"
        print(f"| `{key}` | {len(found)} | {sum(each > 1.03 for each, _ in found)} | {worst} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
