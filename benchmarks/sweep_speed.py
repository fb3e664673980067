"""A sweep of 1,000 chips, as the whole command.

python benchmarks/sweep_speed.py mobilenet_v2_int8.tflite
"""

import argparse
import csv
import sys
import tempfile
from pathlib import Path

from measuring import measured

AXES = (
    "npu.processors=1,2,4,8,16",
    "npu.rows=8,16,24,32,64",
    "npu.cols=8,16,32,64",
    "memory.buffer_kib=256,512,1024,2048,4096",
    "memory.dram_bytes=16,64",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "sweep.csv")
        flags = [*(f"--vary={axis}" for axis in AXES), "--out", out, "--jobs", given.jobs]
        cost = measured([sys.executable, "-m", "gridbeat", "sweep", given.model, *flags])
        rows = list(csv.DictReader(out.read_text().splitlines()))
    failed, best = sum(bool(row["error"]) for row in rows), sum(row["pareto"] == "true" for row in rows)
    print(f"{len(rows):,} points, {failed} failed, {best} on the Pareto front")
    print(f"{cost.wall:.0f} s wall on {given.jobs} processes, {cost.cpu:.0f} s CPU, {cost.megabytes:.0f} MB in each")


if __name__ == "__main__":
    main()
