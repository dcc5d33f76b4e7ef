"""LightGBM fails: it cannot be imported where the system has no OpenMP, or cannot grow a tree."""

import sys

import pytest

from mixture_agents import Bandit
from mixture_agents.bandits.models import rules
from tests.mixture_agents.bandits import worlds


@pytest.fixture
def no_openmp(tmp_path, monkeypatch):
    (tmp_path / "lightgbm.py").write_text(
        "raise OSError('libgomp.so.1: cannot open shared object')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    rules.load_lightgbm.cache_clear()
    yield
    rules.load_lightgbm.cache_clear()


def test_a_bandit_learns_without_trees_and_says_once_how_to_get_them(no_openmp, caplog):
    bandit = Bandit(["coat", "shirt"], seed=0)
    for degrees in [5, 25] * 80:  # Trees would be grown twice.
        decision = bandit.decide({"degrees": degrees})
        liked = decision["action"] == ("coat" if degrees < 15 else "shirt")
        bandit.learn(decision | {"reward": liked})
    chosen = [bandit.decide({"degrees": degrees}, greedy=True)["action"] for degrees in (5, 25)]
    assert chosen == ["coat", "shirt"]
    [told] = [record for record in caplog.records if "LightGBM" in record.getMessage()]
    assert (told.name, told.levelname) == ("mixture_agents", "WARNING")
    assert "libgomp.so.1" in told.getMessage() and "brew install libomp" in told.getMessage()


def test_a_tree_that_lightgbm_cannot_grow_does_not_stop_learning(mocker):
    import lightgbm

    error = lightgbm.basic.LightGBMError("Check failed: (best_split_info.right_count) > (0)")
    update = mocker.patch.object(lightgbm.Booster, "update", side_effect=error)
    assert Bandit(worlds.ARMS, seed=0).learn(worlds.uniform_log(200))["rows_learnt"] == 200
    assert update.called
