"""The NPU simulator's speed and memory on MobileNetV2, beside LiteRT's reference kernels.

    python benchmarks/npu_speed.py mobilenet_v2_int8.tflite images.npz

The second file holds images as `x`, in the model's own type. Times are CPU seconds on one thread, and the medians of
rounds in which both take turns, so that a busy machine slows both alike.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from measuring import measured

import gridbeat

ROUNDS = 5
PEER_IMAGES = 2
OTHER_CHIPS = [
    {"npu.processors": processors, "npu.rows": rows, "npu.cols": cols}
    for processors, rows, cols in [(1, 32, 32), (2, 8, 8), (3, 12, 14), (8, 16, 32), (16, 32, 32)]
]


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def write_images(path, images, count):
    """One at a time, because a child's peak memory starts from this process's."""
    with path.open("wb") as file:
        header = {"descr": images.dtype.str, "fortran_order": False, "shape": (count, *images.shape[1:])}
        np.lib.format.write_array_header_1_0(file, header)
        for index in range(count):
            file.write(images[index % len(images)].tobytes())


def whole_commands(model, images, chip):
    with tempfile.TemporaryDirectory() as folder:
        samples = Path(folder, "x.npy")
        command = [Path(sys.executable).with_name("gridbeat"), "run", model, "--chip", chip, "--input", samples]
        os.environ["NUMBA_CACHE_DIR"] = folder
        for count, cache in (1, "empty"), (1, "warm"), (100, "warm"), (1000, "warm"):
            write_images(samples, images, count)
            cost = measured([*command, "--output", Path(folder, "y.npz")])
            print(
                f"gridbeat run, {count} images, {cache} cache: "
                f"{cost.cpu:.2f} s ({cost.wall:.2f} s by the clock), {cost.megabytes:.0f} MB"
            )
        del os.environ["NUMBA_CACHE_DIR"]


def litert(model):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(str(model), num_threads=1, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def run(images):
        outputs = []
        for image in images:
            interpreter.set_tensor(source, image[None])
            interpreter.invoke()
            outputs.append(interpreter.get_tensor(result)[0])
        return np.array(outputs)

    return run


def beside_litert(model, images, chip):
    program, peer, few = gridbeat.compile(model, chip), litert(model), images[:PEER_IMAGES]
    (outputs,) = program.run(few).outputs.values()
    print(f"largest difference from LiteRT's outputs: {np.abs(outputs.astype(int) - peer(few)).max()} steps")
    runs = {
        "LiteRT's reference kernels": (peer, few),
        f"program.run of {len(images)} images": (program.run, images),
        "program.run of one image": (program.run, images[:1]),
    }
    rounds = [[seconds(partial(run, x)) / len(x) for run, x in runs.values()] for _ in range(ROUNDS)]
    medians = np.median(rounds, axis=0)
    for name, each in zip(runs, medians, strict=True):
        print(f"{name}: {1000 * each:.1f} ms an image, {medians[0] / each:.1f} times LiteRT's speed")


def for_other_chips(model):
    imported = gridbeat.load_model(model)
    gridbeat.compile(imported, "edge").estimate()
    chips = [gridbeat.load_chip("edge", overrides) for overrides in OTHER_CHIPS]
    chips += [gridbeat.load_chip(name) for name in ("server", "tiny")]
    times = [seconds(lambda chip=chip: gridbeat.compile(imported, chip).estimate()) for chip in chips]
    print(f"compiling and timing for {len(chips)} other chips: {', '.join(f'{each:.2f}' for each in times)} s")
    print(f"median {statistics.median(times):.2f} s, most {max(times):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--chip", default="edge")
    options = parser.parse_args()
    with np.load(options.images) as file:
        images = file["x"]
    whole_commands(options.model, images, options.chip)
    beside_litert(options.model, images, options.chip)
    for_other_chips(options.model)


if __name__ == "__main__":
    main()
