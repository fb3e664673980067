"""Float models on the float units, against onnxruntime on the untouched file."""

import numpy as np
import onnx
import pytest
import torch
from support import transformers
from support.transformers import LAYERS, LENGTH, WIDTH, Bert, Llama, Vit, samples_for
from support.wide import CHIPS, chip_with

import gridbeat
from gridbeat import toolchain
from gridbeat.errors import FitError, InputError, ModelError
from gridbeat.npu import bench

MODELS = {
    "bert": (Bert, {}),
    "bert with norms spelt out": (Bert, {"opset": 14}),
    "bert of a fixed batch": (Bert, {"batch": 2}),
    "bert with a bias for each pair of tokens": (Bert, {"relative": True}),
    "llama": (Llama, {}),
    "llama with interleaved pairs": (Llama, {"interleaved": True}),
    "vit": (Vit, {}),
    "vit of a fixed batch": (Vit, {"batch": 2, "opset": 20}),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    paths = {}

    def export(kind, **options):
        if (key := (kind, *options.items())) not in paths:
            paths[key] = transformers.export(tmp_path_factory.mktemp("models") / "model.onnx", kind, **options)
        return paths[key]

    return export


def error_of(program, x):
    """The simulator's, which must equal the reference, over the float model's RMS."""
    ours, reference, real = (program.run(x, backend).outputs for backend in ("sim", "reference", "float"))
    np.testing.assert_equal(ours, reference)
    return max(np.sqrt(np.square(ours[name] - real[name]).mean() / np.square(real[name]).mean()) for name in real)


def least_cosine(ours, real):
    return ((ours * real).sum(-1) / np.linalg.norm(ours, axis=-1) / np.linalg.norm(real, axis=-1)).min()


def check_all_on_chip(path, kind):
    program = gridbeat.compile(path, precision="w8a16")
    assert error_of(program, samples_for(kind)) < 0.025
    report = program.estimate()
    assert len(report.warnings) == (kind is not Vit)
    assert all("as it looks up tokens or prepares a mask" in warning for warning in report.warnings)
    assert [layer.repeats for layer in report.layers if layer.kind == "softmax"] == [LAYERS]
    # Queries, keys and values are one product, and so are the two halves of a gated MLP.
    assert [layer.repeats for layer in report.layers if layer.kind == "dense"].count(LAYERS) == 4


@pytest.mark.parametrize("name", MODELS)
def test_a_transformer_runs_on_the_chip_however_it_is_spelt(exported, name):
    kind, options = MODELS[name]
    check_all_on_chip(exported(kind, **options), kind)


@pytest.mark.slow
@pytest.mark.parametrize("opset", [18, 23])
@pytest.mark.parametrize("kind", [Bert, Llama, Vit])
def test_and_from_the_exporter_that_is_built_on_dynamo(exported, kind, opset):
    check_all_on_chip(exported(kind, dynamo=True, opset=opset), kind)


def test_each_precision_loses_more_than_the_one_before(exported):
    x = samples_for(Llama, 32)
    programs = [gridbeat.compile(exported(Llama), precision=each) for each in ("w8a16", "w8a8", "w4a16")]
    fine, coarse, small = (error_of(program, x) for program in programs)
    assert fine < coarse < small < 0.25
    assert programs[2].estimate().events["unpacked_weights"] > 0 == programs[0].estimate().events["unpacked_weights"]


def test_8_bits_take_the_float_units_only_on_a_chip_that_has_them(exported):
    model = gridbeat.load_model(exported(Bert))
    wide, narrow = (gridbeat.estimate(model, chip) for chip in ("edge", "tiny"))
    assert wide.events["float_terms"] > 0 == narrow.events["float_terms"]
    assert wide.macs == narrow.macs == LAYERS * LENGTH * (4 * WIDTH**2 + 2 * WIDTH * 40 + 2 * LENGTH * WIDTH)
    with pytest.raises(FitError, match=r"npu\.wide"):
        gridbeat.estimate(exported(Bert), "tiny", precision="w8a16")


def test_8_bits_do_without_the_float_units_where_the_buffer_is_too_small(exported):
    report = gridbeat.estimate(exported(Bert), chip_with(buffer_kib=1))
    assert report.events["float_terms"] == 0
    assert any(note.startswith("The float units are not used") for note in report.notes)


def test_strict_takes_a_model_that_needs_no_host(exported):
    assert not gridbeat.estimate(exported(Vit), strict=True).warnings
    with pytest.raises(ModelError, match="leave out --strict"):
        gridbeat.estimate(exported(Bert), strict=True)


@pytest.mark.parametrize("chip", [CHIPS["edge"], chip_with(buffer_kib=24)], ids=["together", "one by one"])
def test_a_batch_changes_no_output(exported, chip):
    x = samples_for(Llama, 5)
    single, batched = (gridbeat.compile(exported(Llama), chip, precision="w8a16", batch=n).run(x) for n in (1, 3))
    np.testing.assert_equal(batched.outputs, single.outputs)
    assert batched.report.macs == single.report.macs


def test_a_token_is_unmoved_by_those_that_its_mask_hides(exported):
    x, program = samples_for(Llama), gridbeat.compile(exported(Llama), precision="w8a16")
    x["mask"][:] = np.arange(LENGTH) >= 2
    other = x | {"ids": np.where((np.arange(LENGTH) < 2) | (np.arange(LENGTH) >= 6), 0, x["ids"])}
    first, second = (program.run(each).outputs["y"] for each in (x, other))
    np.testing.assert_equal(first[:, 2:6], second[:, 2:6])
    assert not np.array_equal(first[:, 6:], second[:, 6:])


def test_what_stays_at_8_bits_is_named(exported):
    program = gridbeat.compile(exported(Vit, overlap=1), precision="w8a16")
    assert error_of(program, samples_for(Vit)) < 0.04
    assert program.estimate().warnings == ["Run at w8a8 and not w8a16, as it is a convolution: '/stem/Conv' (Conv)."]


def test_attention_to_another_sequence_stays_at_8_bits(net):
    query = net.MatMul(net.input(1, 5, 8), net.random(8, 8) / 4)
    other = net.MatMul(net.input(1, 7, 8), net.random(8, 8) / 4)
    path = net.save(net.MatMul(net.Softmax(net.MatMul(query, net.Transpose(other, perm=[0, 2, 1]))), other))
    program = gridbeat.compile(path, precision="w8a16")
    assert error_of(program, {each.name: net.random(4, *each.shape) for each in program.inputs}) < 0.05
    assert any("not w8a16, as its queries and keys are of different" in each for each in program.estimate().warnings)


@pytest.mark.parametrize("chip", ["edge", "two words a slot"])
def test_a_constant_mask_may_be_any_pattern_in_a_long_sequence(net, chip):
    x, places = net.input(1, 150, 8), np.arange(150)
    query, key, value = (net.MatMul(x, net.random(8, 8) / 4) for _ in range(3))
    window = np.where(np.abs(places - places[:, None]) < 9, net.random(150, 150), -np.inf)
    weights = net.Softmax(net.Add(net.MatMul(query, net.Transpose(key, perm=[0, 2, 1])), window))
    program = gridbeat.compile(net.save(net.MatMul(weights, value)), CHIPS[chip], precision="w8a16")
    assert error_of(program, net.samples(1)) < 0.02
    assert not program.estimate().warnings


def test_a_mask_that_changes_its_kind_is_refused(net):
    x, depth = net.input(1, 6, 8), net.input(1, 1)
    query, key, value = (net.MatMul(x, net.random(8, 8)) for _ in range(3))
    bias = net.Mul(net.Relu(net.Sub(depth, 1.0)), net.random(6, 6))
    weights = net.Softmax(net.Add(net.MatMul(query, net.Transpose(key, perm=[0, 2, 1])), bias))
    program = gridbeat.compile(net.save(net.MatMul(weights, value)), precision="w8a16")
    samples = {x: net.random(2, 6, 8) / 4, depth: np.ones((2, 1), np.float32)}
    assert error_of(program, samples) < 0.02
    with pytest.raises(InputError, match="not of the kind that ones and zeros give it"):
        program.run(samples | {depth: samples[depth] * 2})


@pytest.mark.parametrize(("causal", "interleaved"), [(0, 0), (1, 1)])
def test_the_operators_of_opset_23(tmp_path, causal, interleaved):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        block (float[1, 6, 16] x, bool[1, 1, 1, 6] keep) => (float[1, 6, 16] y) <int64[2] size = {{6, 6}}> {{
            n = RMSNormalization(x, gain)
            q = MatMul(n, wq)
            k = MatMul(n, wk)
            v = MatMul(n, wv)
            tq = RotaryEmbedding <num_heads = 4, interleaved = {interleaved}> (q, cos, sin)
            tk = RotaryEmbedding <num_heads = 2, interleaved = {interleaved}> (k, cos, sin)
            mask = Expand(keep, size)
            y = Attention <q_num_heads = 4, kv_num_heads = 2, is_causal = {causal}> (tq, tk, v, mask)
        }}""")
    random = np.random.default_rng(0)
    shapes = {"gain": (16,), "wq": (16, 16), "wk": (16, 8), "wv": (16, 8), "cos": (1, 6, 2), "sin": (1, 6, 2)}
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(random.uniform(-1, 1, shape)), name))
    onnx.save(model, tmp_path / "block.onnx")
    program = gridbeat.compile(tmp_path / "block.onnx", precision="w8a16")
    keep = np.arange(6).reshape(1, 1, 1, 6) < np.reshape([6, 4], (2, 1, 1, 1))
    assert error_of(program, {"x": np.float32(random.normal(size=(2, 6, 16))), "keep": keep}) < 0.02
    assert [layer.name for layer in program.estimate().layers if layer.kind == "host"] == ["mask"]


def test_fully_connected_layers_take_16_bits_and_a_poor_result_suggests_that(net):
    hidden = net.Relu(net.MatMul(net.input(1, 8), np.diag([300.0, *[1] * 7]).astype(np.float32)))
    path = net.save(net.Tanh(net.MatMul(hidden, np.eye(8, dtype=np.float32)[:, 1:])))
    x = net.random(16, 8)
    assert any("Try --precision w8a16" in warning for warning in gridbeat.compile(path).run(x).report.warnings)
    assert error_of(gridbeat.compile(path, precision="w8a16"), x) < 0.02


def test_a_model_that_cannot_take_a_precision_is_refused(net):
    x = net.input(1, 2, 5, 5)
    with pytest.raises(ModelError, match=r"none of its layers can run at w4a16 .* it is a convolution"):
        gridbeat.estimate(net.save(net.Conv(x, net.random(3, 2, 3, 3))), precision="w4a16")
    codes = net.QuantizeLinear(x, np.float32(0.1), np.int8(0))
    with pytest.raises(ModelError, match="already quantised"):
        gridbeat.estimate(net.save(net.DequantizeLinear(codes, np.float32(0.1), np.int8(0))), precision="w8a16")


def test_the_verilog_agrees(exported, verilator):
    program = gridbeat.compile(exported(Llama), CHIPS["tiny"], precision="w8a16")
    x = samples_for(Llama, 1)
    assert program.verify(x).mismatch is None
    assert program.run(x, "rtl").report.cycles == program.estimate().cycles


@pytest.mark.slow
def test_the_exported_bench_passes_under_icarus(net, icarus, tmp_path):
    x, chip = net.MatMul(net.input(1, 3, 4), net.random(4, 4)), chip_with(processors=1, rows=4, cols=4)
    path = net.save(net.MatMul(net.Softmax(net.MatMul(x, net.Transpose(x, perm=[0, 2, 1]))), x))
    bench.write_rtl(chip, tmp_path)
    gridbeat.compile(path, chip, precision="w8a16").write_test_bench(tmp_path)
    assert toolchain.run_icarus(tmp_path, ["gridbeat_npu_tb.v", "gridbeat_npu.v"]).splitlines()[-1] == "PASS"


@pytest.mark.slow
def test_minilm_keeps_its_sentence_embeddings(data):
    from huggingface_hub import hf_hub_download

    x = dict(np.load(data / "language" / "minilm.npz"))
    program = gridbeat.compile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), precision="w8a16")
    ours, real = (
        (program.run(x, backend).outputs["last_hidden_state"] * x["attention_mask"][..., None]).sum(1)
        for backend in ("sim", "float")
    )
    assert least_cosine(ours, real) > 0.995


@pytest.mark.slow
def test_dinov2_keeps_its_features(data, tmp_path):
    """transformers is no dependency of gridbeat, so install it for this."""
    module = pytest.importorskip("transformers").AutoModel.from_pretrained("facebook/dinov2-small", use_kernels=False)
    pixels = np.load(data / "inputs" / "imagenet_100.npz")["x"][:3] / 255
    x = np.float32((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2)
    torch.onnx.export(module, (torch.from_numpy(x[:1]),), tmp_path / "dino.onnx", output_names=["y"], dynamo=False)
    program = gridbeat.compile(tmp_path / "dino.onnx", precision="w8a16", strict=True)
    assert least_cosine(*(program.run(x, backend).outputs["y"] for backend in ("sim", "float"))) > 0.99
