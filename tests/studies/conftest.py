import pytest

from gridbeat.studies import workers


@pytest.fixture(scope="module")
def in_process():
    """For tests that are not about workers, since starting one takes longer than their points do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers.Processes, "run", lambda _, points: ((each, workers.evaluate(each)) for each in points))
        yield
