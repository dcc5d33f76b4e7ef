"""Bandits that earlier releases saved decide as they did, and know the rows that they learnt."""

import json
from pathlib import Path

import pytest

import mixture_agents
from tests.stored import archives, make_bandits

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("version", archives.VERSIONS[2:])
@pytest.mark.parametrize("name", archives.BANDITS)
def test_it_decides_as_it_did_and_knows_its_rows(version, name, tmp_path):
    run = archives.unpack(version, name, tmp_path)
    expected = json.loads(Path(f"{run}.expected.json").read_text())
    bandit, requests = mixture_agents.load(run), make_bandits.requests(name)
    assert [row["action"] for row in bandit.decide(requests, greedy=True)] == expected["actions"]
    assert bandit.scores(requests) == [pytest.approx(row, abs=1e-4) for row in expected["scores"]]
    counts = [bandit.learn(log) for log in tmp_path.glob(f"{name}.*.jsonl")]
    assert counts and all(c["rows_already_learnt"] and not c["rows_learnt"] for c in counts)
