import re

from support.commands import printed, reported, topology

import gridbeat
from gridbeat.demo import SHAPES_MODEL, SHAPES_SAMPLES
from gridbeat.studies.advice import advice


def test_following_each_piece_of_advice_gives_the_cycles_that_it_promises(tmp_path):
    net = topology(tmp_path, "decode,1,256,768")
    found = re.findall(r"- (--.*): ([0-9,]+) cycles an inference", printed("estimate", net))
    assert {"--set memory.dram_bytes=32", "--batch 4"} <= {flags for flags, _ in found}
    for flags, cycles in found:
        report = reported("estimate", net, *flags.split())
        assert f"{round(report['cycles'] / report['samples']):,}" == cycles


def test_a_change_that_gains_nothing_is_dropped(tmp_path):
    report, tried = gridbeat.estimate(topology(tmp_path, "decode,1,256,768")), []
    assert advice(report, lambda chip, batch: tried.append(chip) or report) == []
    assert tried


def test_a_change_past_a_keys_range_is_not_advised(tmp_path):
    report = reported("estimate", topology(tmp_path, "decode,1,256,768"), "--chip", "server")
    assert report["advice"] and not any("memory.dram_bytes" in each["change"] for each in report["advice"])


def test_a_run_with_a_short_last_batch_gets_the_advice_of_an_estimate():
    ran = reported("run", SHAPES_MODEL, "--input", SHAPES_SAMPLES, "--limit", 3, "--batch", 2, "--chip", "server")
    estimated = reported("estimate", SHAPES_MODEL, "--batch", 2, "--chip", "server")
    assert ran["advice"] and ran["advice"][0] == estimated["advice"][0]
