from keelmark.sources.registry import SOURCES, source_named
from keelmark.verify.completeness import COMPARISONS


def test_every_source_that_can_be_complete_is_compared():
    assert {name for name in SOURCES if source_named(name).capabilities.has_ground_truth} == set(COMPARISONS)
