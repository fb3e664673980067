from pathlib import Path

from gridbeat.npu.frontend import limits
from gridbeat.npu.frontend.manual import operators_page

DOCS = Path(__file__).parents[3] / "docs"


def test_the_table_of_operators_is_current():
    assert (DOCS / "operators.md").read_text() == operators_page(), "the page's second line says how to renew it"


def test_the_manual_states_the_limits():
    manual = (DOCS / "models.md").read_text().partition("## Limits")[2]
    for limit in (limits.NODES, limits.AXES, limits.ACTIVATION_VALUES, limits.CONSTANT_VALUES, limits.BATCH):
        assert f"| {limit:,} " in manual
