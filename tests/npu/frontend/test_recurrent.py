"""Recurrent layers, unrolled on the chip, against the runtimes' fused kernels."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.onnx_models import assert_close
from support.runtimes import kinds_of, run_litert, run_reference

from gridbeat import load_model

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
STEPS, DEPTH, SIZE = 7, 5, 6


def recurrent(net, op, *optional, x=None, **attributes):
    sides, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[op] * SIZE
    x = x or net.Transpose(net.input(1, STEPS, DEPTH), perm=[1, 0, 2])
    parameters = [net.random(sides, *shape) / 3 for shape in ((rows, DEPTH), (rows, SIZE), (2 * rows,))]
    return getattr(net, op)(x, *parameters, *optional, hidden_size=SIZE, outputs=2 + (op == "LSTM"), **attributes)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        *((op, {"direction": way}) for op in GATES for way in ("forward", "reverse", "bidirectional")),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.6}),
        ("LSTM", {"clip": 0.6}),
        ("LSTM", {"activations": ["Sigmoid", "Relu", "Tanh"]}),
    ],
)
def test_every_output_is_close_to_onnxruntimes(net, op, attributes):
    net.check(*recurrent(net, op, **attributes), steps=8)


def test_initial_states_may_be_inputs_and_an_lstm_may_have_peepholes(net):
    x, states = net.Transpose(net.input(1, STEPS, DEPTH), perm=[1, 0, 2]), [net.input(1, 1, SIZE) for _ in "hc"]
    net.check(*recurrent(net, "LSTM", np.int32([STEPS]), *states, net.random(1, 3 * SIZE) / 2, x=x), steps=8)


def test_the_batch_may_come_first(net):
    """onnxruntime lacks this layout."""
    path, (x,) = net.save(*recurrent(net, "LSTM", x=net.input(1, STEPS, DEPTH), layout=1)[:2]), net.samples()
    expected = ReferenceEvaluator(str(path)).run(None, {"x0": x})
    for result, truth in zip(run_reference(path, x, strict=True)[0], expected, strict=True):
        assert_close(result, truth, 8)


@pytest.mark.parametrize(
    ("optional", "attributes", "reason"),
    [([np.int32([3])], {}, "end early"), ([], {"input_forget": 1}, "input_forget is 1")],
)
def test_other_forms_run_on_the_host(net, optional, attributes, reason):
    assert "host" in kinds_of(net.check(recurrent(net, "LSTM", *optional, **attributes)[0], strict=False))
    assert reason in load_model(net.path).warnings[0]


def floats(lite, *shape):
    return lite.constant(np.random.default_rng(len(lite.graph.tensors)).normal(0, 0.4, shape).astype(np.float32))


def check_on_chip(path):
    x = np.random.default_rng(0).normal(size=(4, STEPS, DEPTH)).astype(np.float32)
    (result,), _ = run_reference(path, x, strict=True)
    assert_close(result, np.concatenate([run_litert(path, sample[None])[0] for sample in x]), 8)


@pytest.mark.parametrize(("peepholes", "clip"), [(False, 0.0), (True, 0.5)])
def test_tflites_fused_lstm(lite, peepholes, clip):
    inputs = [lite.input((1, STEPS, DEPTH), "float32")]
    inputs += [floats(lite, SIZE, count) for count in (DEPTH, SIZE) for _ in range(4)]
    inputs += [floats(lite, SIZE) if peepholes else -1 for _ in range(3)] + [floats(lite, SIZE) for _ in range(4)]
    states = [lite.tensor((1, SIZE), "float32") for _ in "hc"]
    for state in states:
        lite.graph.tensors[state].isVariable = True
    options = {"UnidirectionalSequenceLSTM": {"fusedActivationFunction": 4, "cellClip": clip}}
    output = lite.tensor((1, STEPS, SIZE), "float32")
    check_on_chip(
        lite.save(lite.op("UNIDIRECTIONAL_SEQUENCE_LSTM", [*inputs, -1, -1, *states, *[-1] * 4], output, **options))
    )


def test_a_tflite_loop_that_stacks_its_states_as_a_converted_gru_does(lite):
    carried = [((), "int32"), ((STEPS, DEPTH), "float32"), ((1, DEPTH), "float32"), ((1, STEPS, DEPTH), "float32")]
    condition, body = lite.subgraph(), lite.subgraph()
    time, *_ = (condition.input(*each) for each in carried)
    condition.graph.outputs = [condition.op("LESS", [time, condition.constant(STEPS)], condition.tensor((), "bool"))]

    def op(kind, *inputs, dtype="float32", shape=(1, DEPTH), **options):
        return body.op(kind, list(inputs), body.tensor(shape, dtype), **options)

    def rows(start, count):
        bounds = (
            op("PACK", each, body.constant(rest), dtype="int32", shape=[2], Pack={"valuesCount": 2})
            for each, rest in ((start, 0), (count, -1))
        )
        result = op("SLICE", stack, *bounds)
        body.graph.tensors[result].shapeSignature = [-1, DEPTH]
        return result

    time, stack, state, x = (body.input(*each) for each in carried)
    later = op("ADD", time, body.constant(1), dtype="int32", shape=[], Add={})
    recalled = op("FULLY_CONNECTED", state, floats(body, DEPTH, DEPTH), -1, FullyConnected={})
    state = op("TANH", op("ADD", op("GATHER", x, time, Gather={"axis": 1}), recalled, Add={}))
    stack = op("CONCATENATION", rows(body.constant(0), time), state, rows(later, body.constant(-1)), Concatenation={})
    body.graph.outputs = [later, stack, state, x]
    first = [lite.constant(np.zeros(*each)) for each in carried[:3]] + [lite.input(*carried[3])]
    results = [lite.tensor(*each) for each in carried]
    lite.op("WHILE", first, results, While={"condSubgraphIndex": 1, "bodySubgraphIndex": 2})
    check_on_chip(lite.save(results[1]))
    assert kinds_of(load_model(lite.path).graph()).count("move") <= STEPS + 1
