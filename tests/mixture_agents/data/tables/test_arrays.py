import sys
import types

import pytest

from mixture_agents import Bandit


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_bandit_decides_while_another_thread_is_importing(library, monkeypatch):
    bandit = Bandit(["a", "b"], seed=0)
    contexts = [{"sky": "wet", "available_actions": [arm]} for arm in "ab"]
    bandit.learn([row | {"reward": 1} for row in bandit.decide(contexts)])
    monkeypatch.setitem(sys.modules, library, types.ModuleType(library))
    assert [row["action"] for row in bandit.decide(contexts)] == ["a", "b"]
