"""The whole `gridbeat estimate` command beside SCALE-Sim 3.0.0, on the same topology and config.

SCALE-Sim needs an environment of its own: pip install scalesim==3.0.0 numpy==2.3.5

    python benchmarks/scalesim_speed.py PEER_PYTHON conv_nets_mobilenet.csv scale.cfg
"""

import argparse
import csv
import json
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import measured

RUNS = 5
# Its command writes traces whatever it is told; its class can leave them out.
# It insists on a layout file even when the config uses none, and takes the topology for one.
PEER = """
import sys
from scalesim.scale_sim import scalesim
config, topology, folder = sys.argv[1:]
scalesim(save_disk_space=True, verbose=False, config=config, topology=topology, layout=topology).run_scale(folder)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in "peer_python", "topology", "config":
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        estimate = [sys.executable, "-m", "gridbeat", "estimate", given.topology, "--chip", given.config]
        ours = [measured([*estimate, "--json", report]) for _ in range(RUNS)]
        peer = measured([given.peer_python, "-c", PEER, given.config, given.topology, folder])
        with next(Path(folder).rglob("COMPUTE_REPORT.csv")).open() as file:
            counts = [int(row["Total Cycles"]) for row in csv.DictReader(file, skipinitialspace=True)]
        baselines = [layer["baseline_cycles"] for layer in json.loads(report.read_text())["layers"]]

    cpu, wall = (statistics.median(getattr(run, clock) for run in ours) for clock in ("cpu", "wall"))
    print(f"SCALE-Sim  {peer.cpu:7.2f} s CPU  {peer.wall:7.2f} s wall  {peer.megabytes:6.0f} MB")
    print(f"gridbeat   {cpu:7.2f} s CPU  {wall:7.2f} s wall  {max(run.megabytes for run in ours):6.0f} MB")
    print(f"{peer.cpu / cpu:.0f} times faster by CPU time, {peer.wall / wall:.0f} by the wall clock")
    equal = sum(baseline == count + 1 for baseline, count in zip(baselines, counts, strict=True))
    print(f"baseline_cycles is SCALE-Sim's count plus one on {equal} of {len(counts)} layers")


if __name__ == "__main__":
    main()
