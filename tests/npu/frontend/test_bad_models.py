import contextlib
import tracemalloc

import numpy as np
import onnx
import pytest
from support.runtimes import run_reference

from gridbeat import load_model
from gridbeat.errors import GridbeatError, InputError, ModelError
from gridbeat.npu.frontend import limits


def small_onnx(net, **options):
    x = net.Relu(net.conv(net.input(1, 2, 5, 5), 2, 2, 2, strides=[2, 1], pads=[1, 0, 0, 1]))
    x = net.Reshape(net.Transpose(net.MaxPool(x, kernel_shape=[2, 2]), perm=[0, 2, 3, 1]), [1, -1])
    return net.save(net.Softmax(net.Slice(x, [1], [6], [1])), **options)


def small_tflite(lite):
    x = lite.input((1, 5, 5, 2), "int8", 0.1)
    operands = [x, lite.constant(np.ones((2, 2, 2, 2), np.int8), [0.1, 0.2]), lite.constant([1, 2], [0.01, 0.02])]
    x = lite.op("CONV_2D", operands, lite.tensor((1, 3, 5, 2), "int8", 0.2), Conv2D={"strideH": 2, "strideW": 1})
    return lite.save(lite.op("MEAN", [x, lite.constant([1, 2])], lite.tensor((1, 2), "int8", 0.2)))


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
@pytest.mark.parametrize("content", [None, b"", b"<html>Not found</html>", b"\x80\x04\x95\x00pickle", "folder"])
def test_a_missing_empty_or_foreign_file_is_named(tmp_path, suffix, content):
    path = tmp_path / f"wrong{suffix}"
    if content == "folder":
        path.mkdir()
    elif content is not None:
        path.write_bytes(content)
    with pytest.raises(ModelError, match=f"wrong{suffix}: (no such file|this is a folder|this is not)"):
        load_model(path)


def test_a_file_of_the_other_format_is_told_so(net, lite):
    for path, suffix, kind in ((small_onnx(net), ".tflite", "ONNX"), (small_tflite(lite), ".onnx", "TFLite")):
        wrong = path.with_name(f"wrong{suffix}")
        wrong.write_bytes(path.read_bytes())
        with pytest.raises(ModelError, match=f"this is not .*{'ONNX' if kind == 'TFLite' else 'TFLite'}"):
            load_model(wrong)


def test_a_file_cut_short_anywhere_is_refused(net, lite):
    for path in (small_onnx(net), small_tflite(lite)):
        content = path.read_bytes()
        for length in range(0, len(content) - 24, 7):
            path.write_bytes(content[:length])
            with pytest.raises(ModelError, match=path.name):
                load_model(path)


@pytest.mark.filterwarnings("error")
def test_a_damaged_byte_gives_a_graph_or_a_message(net, lite):
    rng = np.random.default_rng(0)
    for path in (small_onnx(net), small_tflite(lite)):
        content = path.read_bytes()
        for place in rng.integers(len(content), size=300):
            damaged = bytearray(content)
            damaged[place] = rng.choice([0, 1, 3, 127, 255, damaged[place] ^ 2])
            path.write_bytes(damaged)
            with contextlib.suppress(ModelError, InputError):
                assert load_model(path).graph().inputs


ABSURD = {
    "input": lambda net: net.Relu(net.input(1, 3, 10**6, 10**6)),
    "axes": lambda net: net.Relu(net.input(*[1] * 40)),
    "filled": lambda net: net.Add(net.input(1, 1), net.ConstantOfShape([10**6, 10**6])),
    "expanded": lambda net: net.Expand(net.input(1, 1), [10**9, 10**9]),
    "tiled constant": lambda net: net.Add(net.input(1, 1), net.Tile([[1.0]], [10**6, 10**6])),
    "range": lambda net: net.Add(net.input(1, 1), net.Range(0.0, 1e12, 1.0)),
    "resized": lambda net: net.Resize(net.input(1, 1, 8, 8), "", [1.0, 1.0, 1e6, 1e6]),
    "padded": lambda net: net.conv(net.input(1, 1, 8, 8), 1, 1, pads=[10**7] * 4),
    "window": lambda net: net.MaxPool(net.input(1, 1, 8, 8), kernel_shape=[2 * 10**7] * 2, pads=[10**7] * 4),
}


@contextlib.contextmanager
def allocating_little():
    import onnxruntime  # noqa: F401 - so that loading it is not counted

    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ABSURD)
def test_an_absurd_shape_is_refused_without_allocating_it(net, kind):
    path = net.save(ABSURD[kind](net))
    with allocating_little(), pytest.raises(ModelError, match="limit"):
        load_model(path)


def test_an_absurd_size_in_an_option_a_weight_or_a_tflite_file_is_refused(net, lite):
    output = net.conv(net.input(1, 3, 8, 8, declared=[1, 3, "H", "W"]), 3, 4)
    with pytest.raises(ModelError, match="limit"):
        load_model(net.save(output), shape={"": (3, 10**6, 10**6)})
    with pytest.raises(InputError, match="--batch"):
        load_model(net.path, shape={"": (3, 4000, 4000)}, batch=4096)
    net.constants[0].dims[0] = 10**12
    with pytest.raises(ModelError, match=r"'c0'.*limit"):
        load_model(net.save(output), shape={"": (3, 8, 8)})
    shape = (1, 10**6, 10**6)
    with pytest.raises(ModelError, match="limit"):
        load_model(lite.save(lite.op("RELU", [lite.input(shape, "float32")], lite.tensor(shape, "float32"))))


def test_weights_past_the_limit_estimate_without_being_touched_but_do_not_run(net):
    path = net.save(net.MatMul(net.input(1, 30_000), net.ConstantOfShape([30_000, 30_000])))
    with allocating_little():
        model = load_model(path)
        assert model.graph().segments[0].layers[0].macs == 30_000**2
        with pytest.raises(ModelError, match="limit of 2 GiB"):
            model.require_weights()


def test_a_file_past_the_limit_is_not_read(tmp_path):
    path = tmp_path / "huge.onnx"
    with path.open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with allocating_little(), pytest.raises(ModelError, match="limit of 2 GiB"):
        load_model(path)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(net, tmp_path, way):
    model = onnx.load(
        small_onnx(net, save_as_external_data=True, location="w.bin", size_threshold=0), load_external_data=False
    )
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "link.bin").symlink_to(tmp_path / "w.bin")
    location = {"relative": "../w.bin", "absolute": str(tmp_path / "w.bin"), "link": "link.bin"}[way]
    model.graph.initializer[0].external_data[0].value = location
    (inner / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's folder"):
        load_model(inner / "model.onnx")


def test_external_data_cut_short_is_refused(net):
    path = small_onnx(net, save_as_external_data=True, location="w.bin", size_threshold=0)
    path.with_name("w.bin").write_bytes(b"1234")
    with pytest.raises(ModelError, match=r"'w\.bin' is cut short"):
        load_model(path)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net: net.conv(net.input(1, 3, 8, 8), 5, 4), "node 'conv0'"),
        (lambda net: net.conv(net.input(1, 3, 2, 2), 3, 4, 5), "conv0"),
        (lambda net: net.MatMul(net.input(1, 3), net.random(4, 2)), "node 'matmul0'"),
        (lambda net: net.Reshape(net.input(1, 6), [1, 7]), "node 'reshape0'"),
        (lambda net: net.Add(net.input(1, 3), "nowhere"), "node 'add0' .* reads 'nowhere'"),
        (lambda net: net.Add(net.input(1, 3), "add0_0"), "node 'add0' .* its own output"),
        (lambda net: net.Gather(net.input(1, 3), [5], axis=1), "node 'gather0'"),
    ],
)
def test_an_inconsistent_node_is_named(net, build, message):
    with pytest.raises(ModelError, match=message):
        load_model(net.save(build(net)))


def test_weights_with_nan_are_refused(net):
    path = net.save(net.MatMul(net.input(1, 2), np.float32([[1], [np.nan]])))
    with pytest.raises(GridbeatError, match="NaN"):
        run_reference(path, net.samples())


def test_an_opset_before_7_is_refused_with_the_cure(net):
    net.opset = 6
    with pytest.raises(ModelError, match="version_converter"):
        load_model(net.save(net.Relu(net.input(1, 2))))


@pytest.mark.parametrize("batch", [0, -1, 1.5, 10**6])
def test_an_impossible_batch_is_refused(net, batch):
    with pytest.raises(InputError, match="--batch"):
        load_model(small_onnx(net), batch=batch)
