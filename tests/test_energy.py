import pytest

from gridbeat.chip import load_chip
from gridbeat.chip.keys import DEFAULTS
from gridbeat.costs.energy import priced
from gridbeat.report import NPU_EVENTS, LayerReport, Report, SpikingReport

SPIKING_EVENTS = ("synaptic_events", "neuron_updates", "local_packets", "router_packets", "core_cycles")
SPIKING = SpikingReport(steps=1, dt=1, reset="zero", placement="partition")


def report_of(events, overrides=None, cycles=1, **fields):
    chip = load_chip("edge", overrides)
    return priced(Report(model="m", chip=chip, backend="sim", samples=1, cycles=cycles, events=events, **fields))


def test_energy_is_events_times_costs():
    layer = LayerReport(name="a", kind="conv", events={"macs": 10**6})
    report = report_of({"macs": 10**6, "dram_read_bytes": 8000, "processor_cycles": 1000}, layers=[layer])
    parts = {"multiply_adds": 0.3, "dram": 1.3, "powered_processors": 1000 * 256 * 0.05e-6}
    assert report.energy_by_part_uj == pytest.approx(parts)
    assert report.energy_uj == pytest.approx(sum(parts.values()))
    assert report.layers[0].energy_uj == pytest.approx(0.3)


@pytest.mark.parametrize(("kib", "picojoules"), [(8, 10), (32, 20), (1024, 100)])
def test_a_64_bit_read_costs_what_horowitz_gives(kib, picojoules):
    report = report_of({"buffer_read_words": 10**6}, {"memory.buffer_kib": kib, "memory.port_bytes": 8})
    assert report.energy_uj == pytest.approx(picojoules, rel=0.04)


@pytest.mark.parametrize("table", ["energy", "area"])
def test_every_cost_in_the_chip_file_counts(table):
    def both_chips(overrides):
        npu = report_of(dict.fromkeys(NPU_EVENTS, 1), overrides)
        spiking = report_of(dict.fromkeys(SPIKING_EVENTS, 1), overrides, spiking=SPIKING)
        return npu.energy_uj + spiking.energy_uj if table == "energy" else npu.area_mm2 + spiking.area_mm2

    keys = [key for key in DEFAULTS if key.startswith(f"{table}.")]
    assert [key for key in keys if both_chips({key: 2 * DEFAULTS[key]}) <= both_chips({})] == []


@pytest.mark.parametrize("overrides", [{"npu.wide": False}, {"npu.cols": 2}])
def test_wide_hardware_that_is_not_built_has_no_area(overrides):
    dear = {"area.float_unit_um2": 1e9, "area.unpacker_um2": 1e9}
    parts = report_of({}, overrides | dear).area_by_part_mm2
    assert parts == report_of({}, overrides).area_by_part_mm2
    assert parts["float_units"] == parts["float_memories"] == 0


def test_a_backend_without_cycles_has_area_but_no_energy():
    report = report_of({}, cycles=None)
    assert report.energy_uj is None
    assert report.area_by_part_mm2["arrays"] == pytest.approx(1024 * (1100 + 110) / 1e6)
