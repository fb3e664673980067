import numpy as np
import pytest
from support.activation import expected_results, random_operands

from gridbeat import toolchain
from gridbeat.activation import ActivationUnit, Mode, rtl

UNIT = ActivationUnit()
CODES = np.arange(-32768, 32768)


@pytest.mark.parametrize(
    ("name", "alpha"),
    [("sigmoid", 0), ("tanh", 0), ("relu", 0), ("leaky_relu", 0.01), ("leaky_relu", -2), ("elu", 1), ("elu", 8)],
)
def test_the_verilog_equals_the_model_on_every_input_at_one_result_a_cycle(verilator, name, alpha):
    mode = Mode[name.upper()]
    results, cycles = rtl.run_stream(rtl.design(), mode, CODES, alpha=UNIT.alpha_code(mode, alpha))
    assert np.array_equal(results, UNIT.forward(name, CODES, alpha=alpha))
    assert cycles == len(CODES) + UNIT.latency


def test_two_trips_through_the_verilog_give_softmax_of_every_input(verilator):
    rows = np.stack([CODES, np.full_like(CODES, 32767)], axis=-1)
    numerators, _ = rtl.run_stream(rtl.design(), Mode.SOFTMAX, rows, maximum=32767)
    assert np.array_equal(numerators, UNIT.numerator(rows, 32767))
    totals = numerators.sum(axis=-1, keepdims=True)
    results, _ = rtl.run_stream(rtl.design(), Mode.NORMALISE, numerator=numerators, total=totals)
    assert np.array_equal(results, UNIT.forward("softmax", rows))


@pytest.mark.parametrize("unit", [UNIT, pytest.param(ActivationUnit(24, 16), marks=pytest.mark.slow)], ids=str)
def test_stalls_on_both_streams_lose_nothing(verilator, unit):
    operands = random_operands(unit, 100_000)
    results, cycles = rtl.run_stream(rtl.design(unit=unit), **operands, unit=unit, stall_seed=5)
    assert np.array_equal(results, expected_results(unit, **operands))
    assert cycles > 150_000


def test_the_written_block_runs_under_icarus(icarus, tmp_path):
    verilog, header = rtl.write_rtl(None, tmp_path)
    assert "#define GRIDBEAT_ACTIVATION_MODE_TANH 1\n" in header.read_text()
    (tmp_path / "bench.v").write_text("""
        module bench;
          reg clk = 0, rst = 1;
          wire valid;
          wire signed [23:0] result;
          gridbeat_activation unit(.clk(clk), .rst(rst), .in_valid(!rst), .in_mode(3'd1), .in_x(-16'sd1000),
                                   .out_ready(1'b1), .out_valid(valid), .out_result(result));
          initial begin repeat (99) #1 clk = !clk; end
          always @(posedge clk) begin
            rst <= 0;
            if (valid) begin $display("%0d", result); $finish(0); end
          end
        endmodule""")
    assert int(toolchain.run_icarus(tmp_path, [verilog.name, "bench.v"])) == UNIT.forward("tanh", -1000)


@pytest.mark.slow
def test_the_shared_unit_is_smaller_than_six_single_mode_builds():
    builds = [[mode] for mode in Mode if mode < Mode.SOFTMAX] + [[Mode.SOFTMAX, Mode.NORMALISE]]
    toolchain.check(rtl.design())
    separate = sum(toolchain.count_gates(rtl.design(modes=modes)) for modes in builds)
    assert toolchain.count_gates(rtl.design()) < 0.5 * separate
