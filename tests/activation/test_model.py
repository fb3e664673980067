from itertools import zip_longest

import numpy as np
import pytest

from gridbeat.activation import ActivationUnit, Mode, stages
from gridbeat.activation.modes import SELECTS
from gridbeat.errors import InputError

UNIT = ActivationUnit()
CODES = np.arange(-32768, 32768)
FUNCTIONS = {
    "sigmoid": lambda x, alpha: 0.5 + 0.5 * np.tanh(x / 2),
    "tanh": lambda x, alpha: np.tanh(x),
    "relu": lambda x, alpha: np.maximum(x, 0),
    "leaky_relu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(np.minimum(x, 0)), x),
}
CASES = [
    *((name, 1.0) for name in FUNCTIONS),
    *(("leaky_relu", alpha) for alpha in (0, 0.01, 0.2, 1 / 3, -0.7, 2)),
    *(("elu", alpha) for alpha in (0, 0.1, 1.6733, -1, 4)),
]


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def steps_off(unit, codes, true):
    return np.abs(codes - np.clip(true * 2**unit.fraction_bits, unit.lowest, unit.highest)).max()


@pytest.mark.parametrize(("name", "alpha"), CASES)
def test_every_input_is_under_one_step_from_the_true_value(name, alpha):
    assert steps_off(UNIT, UNIT.forward(name, CODES, alpha=alpha), FUNCTIONS[name](CODES / 2048, alpha)) < 1


@pytest.mark.parametrize("other", [-32768, 0, 32767])
def test_softmax_of_every_input_is_under_one_step_from_the_true_value(other):
    pairs = np.stack([CODES, np.full_like(CODES, other)], axis=-1)
    assert steps_off(UNIT, UNIT.forward("softmax", pairs), softmax(pairs / 2048)) < 1


@pytest.mark.parametrize("below", [5, 7.5, 8.4, 9, 12, 15])
def test_softmax_keeps_many_small_numerators_in_the_sum(below):
    row = UNIT.encode([0.0] + [-below] * 1000)
    assert steps_off(UNIT, UNIT.forward("softmax", row), softmax(row / 2048)) < 1


def test_softmax_goes_along_the_last_axis():
    codes = np.random.default_rng(0).integers(-9000, 9000, (3, 4, 50))
    assert steps_off(UNIT, UNIT.forward("softmax", codes), softmax(codes / 2048)) < 1


def test_the_sum_holds_the_longest_row():
    assert UNIT.numerator(0, 0) << 18 < 1 << UNIT.total_bits
    assert not UNIT.forward("softmax", np.zeros(1 << 18, np.int16)).any()


@pytest.mark.parametrize(("width", "fraction_bits"), [(4, 2), (8, 4), (12, 10), (16, 3), (18, 13), (24, 16)])
def test_other_widths_are_as_accurate(width, fraction_bits):
    unit = ActivationUnit(width, fraction_bits)
    codes = np.linspace(unit.lowest, unit.highest, 20_001).astype(int)
    for name, function in FUNCTIONS.items():
        assert steps_off(unit, unit.forward(name, codes, alpha=0.7), function(unit.decode(codes), 0.7)) < 1, name
    pairs = np.stack([codes, np.zeros_like(codes)], axis=-1)
    assert steps_off(unit, unit.forward("softmax", pairs), softmax(unit.decode(pairs))) < 1


def test_a_short_table_is_less_accurate():
    coarse = ActivationUnit(table_bits=9)
    assert steps_off(coarse, coarse.forward("tanh", CODES), np.tanh(CODES / 2048)) > 1


def test_the_input_stage_gives_the_distance_from_the_maximum_in_softmax_alone():
    x, maximum = np.array(-32768), np.array(32767)
    assert {mode: int(stages.input_stage(SELECTS[mode], x, maximum)) for mode in Mode} == {
        mode: 65535 if mode is Mode.SOFTMAX else -32768 for mode in Mode
    }


def test_the_exponent_is_doubled_for_tanh_alone():
    for mode in (Mode.SIGMOID, Mode.TANH, Mode.ELU, Mode.SOFTMAX):
        power = stages.exponential_stage(UNIT, SELECTS[mode], np.array(2048)) / 2**UNIT.product_bits
        assert power == pytest.approx(np.e ** (2 if mode is Mode.TANH else 1), rel=1e-4)


def test_large_exponents_saturate_and_never_wrap():
    powers = stages.exponential_stage(UNIT, SELECTS[Mode.TANH], CODES)
    assert powers.max() < 1 << UNIT.divider_bits
    assert (powers[CODES > 9 * 2048] >= 1 << UNIT.shift_cap + UNIT.product_bits).all()
    assert not powers[CODES < -9 * 2048].any()
    assert not UNIT.numerator(0, np.arange(17 * 2048, 65536)).any()


def test_the_table_has_one_constant_for_each_fraction_bit():
    constants = np.array(UNIT.table[::-1]) / 2**UNIT.product_bits
    assert constants == pytest.approx([2 ** (2.0**-i) for i in range(1, UNIT.table_bits + 1)], abs=2**-18)


def test_no_product_of_the_constants_reaches_two():
    for table_bits in range(2, 21):
        for product_bits in range(table_bits + 3, 25):
            unit = ActivationUnit(table_bits=table_bits, product_bits=product_bits)
            factors = unit.table
            while len(factors) > 1:
                pairs = zip_longest(factors[::2], factors[1::2], fillvalue=1 << product_bits)
                factors = [stages.multiply_factors(unit, *pair) for pair in pairs]
            assert factors[0] < 2 << product_bits


@pytest.mark.parametrize(
    ("mode", "power", "quotient"),
    [(Mode.SIGMOID, 3, 3 / 4), (Mode.TANH, 3, 2 / 4), (Mode.ELU, 0.25, -0.75), (Mode.SOFTMAX, 4, 1 / 4)],
)
def test_one_divider_serves_every_mode(mode, power, quotient):
    result = stages.fraction_stage(UNIT, SELECTS[mode], np.array(int(power * 2**UNIT.product_bits)), None, None)
    assert result == quotient * 2**UNIT.quotient_bits


def test_the_second_trip_divides_to_nearest_and_stops_at_one():
    random = np.random.default_rng(0)
    numerators = random.integers(0, 1 << 23, 5000)
    totals = 1 + (random.integers(0, (1 << 41) - 1, 5000) >> random.integers(0, 41, 5000))
    assert np.array_equal(UNIT.normalise(numerators, totals), np.minimum(2048, numerators * 4096 // totals + 1 >> 1))
    assert UNIT.normalise(0, 0) == 2048


def test_alpha_scales_only_negative_inputs_of_two_modes():
    for mode in (Mode.SIGMOID, Mode.TANH, Mode.RELU, Mode.LEAKY_RELU, Mode.ELU):
        changed = UNIT.apply(mode, CODES, 5000) != UNIT.apply(mode, CODES, 9000)
        assert changed.any() == (mode in (Mode.LEAKY_RELU, Mode.ELU))
        assert not changed[CODES >= 0].any()


@pytest.mark.parametrize(("name", "alpha"), [(name, 0.3) for name in FUNCTIONS] + [("elu", 1.0), ("softmax", None)])
def test_backward_matches_the_numerical_gradient(name, alpha):
    random = np.random.default_rng(1)
    codes = random.integers(-12000, 12000, (400, 5)) | 1  # off the kink at zero
    upstream = random.integers(-2048, 2048, codes.shape)
    function = softmax if name == "softmax" else lambda x: FUNCTIONS[name](x, alpha)
    nudges = 1e-6 * np.eye(5)
    slopes = [(function(codes / 2048 + nudge) - function(codes / 2048 - nudge)) / 2e-6 for nudge in nudges]
    true = np.stack([(slope * upstream).sum(axis=-1) for slope in slopes], axis=-1)
    assert np.abs(UNIT.backward(name, codes, upstream, alpha=alpha) - true).max() < 2


def test_backward_saturates_and_takes_the_left_slope_at_zero():
    assert UNIT.backward("leaky_relu", [-1, 0, 1], [32767, -32768, 7], alpha=1.5).tolist() == [32767, -32768, 7]
    assert UNIT.backward("relu", [-1, 0, 1], [9, 9, 9]).tolist() == [0, 0, 9]


def test_narrow_integers_scalars_and_empty_arrays_are_taken():
    assert np.array_equal(UNIT.forward("tanh", CODES.astype(np.int16)), UNIT.forward(Mode.TANH, CODES))
    assert UNIT.forward("sigmoid", 0) == 1024
    assert UNIT.forward("elu", [], alpha=np.float32(0.5)).shape == (0,)
    assert UNIT.forward("softmax", np.zeros((0, 3), int)).shape == (0, 3)
    assert UNIT.encode([np.inf, -1e9, 0.5]).tolist() == [32767, -32768, 1024]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: UNIT.forward("gelu", [0]), "choose from sigmoid"),
        (lambda: UNIT.forward(Mode.NORMALISE, [0]), "no mode"),
        (lambda: UNIT.forward("relu", [0.5]), "`encode`"),
        (lambda: UNIT.forward("relu", [True]), "not bool"),
        (lambda: UNIT.forward("relu", [[1], [1, 2]]), "not an array"),
        (lambda: UNIT.forward("relu", [32768]), "-32768 to 32767"),
        (lambda: UNIT.forward("relu", np.array([2**64 - 1], np.uint64)), "16-bit range"),
        (lambda: UNIT.forward("elu", [0], alpha=float("nan")), "from -8 to 8"),
        (lambda: UNIT.forward("leaky_relu", [0], alpha=2.5), "from -2 to 2"),
        (lambda: UNIT.forward("elu", [0], alpha="1"), "alpha is '1'"),
        (lambda: UNIT.forward("softmax", 3), "last axis"),
        (lambda: UNIT.forward("softmax", np.zeros((2, 0), int)), "last axis"),
        (lambda: UNIT.forward("softmax", np.zeros(2**18 + 1, int)), "1 to 262144"),
        (lambda: UNIT.backward("tanh", [1, 2], [1]), "upstream has shape"),
        (lambda: UNIT.backward("tanh", [1], [1e3]), "upstream must be integers"),
        (lambda: UNIT.encode([np.nan]), "NaN"),
        (lambda: UNIT.encode(["a"]), "real numbers"),
        (lambda: ActivationUnit(width=40), "width is 40"),
        (lambda: ActivationUnit(8), "fraction_bits is 11"),
        (lambda: ActivationUnit(table_bits=14, product_bits=15), "product_bits is 15"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
