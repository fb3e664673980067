import re

import nir
import numpy as np
import pytest
from support.spiking import assert_same_outputs, chain, chip_with, compiled, integrate_and_fire, random_network, sheet

from gridbeat.chip import load_chip
from gridbeat.errors import FitError


def assert_inside_limits(program):
    tables = program.tables
    assert len(tables.cores) <= program.chip.spiking.cores
    for images, forms in [
        *((images, tables.formats.core) for images in tables.cores),
        (tables.host, tables.formats.host),
    ]:
        assert all(len(words) <= forms[table].depth for table, words in images.items())


def test_partition_routes_a_tenth_of_sequentials_packets_on_a_shuffled_sheet():
    graph, chip = sheet(64), chip_with("edge", cores=16, neurons_per_core=256)
    cut, plain = (compiled(graph, chip, placement=method).run(np.ones(8)) for method in ("partition", "sequential"))
    assert_same_outputs(cut, plain)
    assert 0 < cut.report.spiking.routed_packets <= plain.report.spiking.routed_packets / 10
    assert cut.report.cycles < plain.report.cycles


def test_load_is_spread_where_that_saves_cycles():
    random = np.random.default_rng(0)
    layers = [nir.Linear(random.normal(0, 0.3, (200, 100))), integrate_and_fire(200)]
    layers += [nir.Linear(random.normal(0, 0.2, (200, 200))), integrate_and_fire(200)]
    x = random.random((1, 20, 100)) < 0.1
    spread, plain = (
        compiled(chain(100, *layers), chip_with("edge"), placement=method).run(x).report
        for method in ("partition", "sequential")
    )
    assert plain.spiking.cores_used == 1
    assert spread.cycles < plain.cycles / 4


def test_a_network_that_gains_nothing_stays_on_one_core():
    report = compiled(chain(1, *[integrate_and_fire(1, 0.5)] * 4)).run(np.ones(3)).report.spiking
    assert (report.cores_used, report.routed_packets, report.local_packets) == (1, 0, 9)


@pytest.mark.parametrize("placement", ["partition", "sequential"])
@pytest.mark.parametrize(
    "limit", [{"neurons_per_core": 40}, {"synapses_per_core": 800}, {"sources_per_core": 150}, {"fanout_per_core": 150}]
)
def test_each_limit_of_a_core_is_kept(limit, placement):
    program = compiled(sheet(16), chip_with("edge", cores=64, **limit), placement=placement)
    assert_inside_limits(program)
    assert_same_outputs(program.run(np.ones(5)), program.run(np.ones(5), "reference"))


def test_misfit_gives_the_limit_the_excess_and_the_cure():
    with pytest.raises(FitError, match=r"7 cores, 3 more than spiking.cores = 4\. It fits with --set spiking.cores=7$"):
        compiled(chain(1, nir.Linear(np.ones((200, 1))), integrate_and_fire(200)))


@pytest.mark.parametrize("placement", ["partition", "sequential"])
def test_the_suggested_settings_always_fit(placement, capfd):
    keys = ["cores", "neurons_per_core", "synapses_per_core", "sources_per_core", "fanout_per_core"]
    keys += ["inputs", "input_fanout", "readouts", "levels", "max_delay"]
    named = set()
    for seed in range(80):
        random = np.random.default_rng(seed)
        graph, _, options = random_network(seed, most_neurons=40)
        tight = {f"spiking.{key}": int(2 ** random.uniform(0, 7)) for key in random.choice(keys, 3)}
        try:
            program = compiled(graph, load_chip("tiny", tight), placement=placement, **options)
        except FitError as error:
            cure = {key: int(value) for key, value in re.findall(r"--set (\S+)=(\d+)", str(error))}
            named |= {key.removeprefix("spiking.") for key in cure}
            program = compiled(graph, load_chip("tiny", tight | cure), placement=placement, **options)
        assert_inside_limits(program)
    assert named >= set(keys) - {"neurons_per_core"}
    assert capfd.readouterr().out == "", "METIS complained"
