import pytest

from benchmarks.stress import KINDS, outcome


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("seed", range(4))
def test_random_problems(kind, seed):
    assert outcome(kind, seed) == "right"
