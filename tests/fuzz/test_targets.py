"""Keeps the fuzz targets working: each runs on its seeds, and on a few seeded mutations."""

import random

import pytest
from fuzz.targets import TARGETS


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """Targets share the seeds that they build."""
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_pass_and_mutations_are_refused_cleanly(name, scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    target, chance = TARGETS[name], random.Random(name)
    seeds = target.seeds()
    for seed in seeds:
        target.check(seed)
    for _ in range(5):
        target.run(target.mutate(chance.choice(seeds), chance))
