"""A column that only rises must not turn a passing change into one that lasts."""

import numpy as np
import pytest

from mixture_agents import Bandit

START = np.datetime64("2026-03-02T00:00:00")
CLOCKS = {
    "a timestamp": lambda seconds: (START + seconds).astype(str),
    "seconds since 1970": lambda seconds: 1_772_409_600 + seconds,
    "a row number": lambda seconds: seconds // 60,
}


@pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)
def test_it_gains_no_features_as_it_runs_on(clock):
    bandit, generator = Bandit(["a", "b"], seed=0), np.random.default_rng(0)
    for turn in range(8):
        seconds = 60 * (1000 * turn + np.arange(1000))
        log = bandit.decide({"when": clock(seconds)})
        bandit.learn(log | {"reward": generator.random(1000)})
    # The same weekday and time of day, five weeks apart.
    soon, later = (bandit.scores({"when": clock(np.array([days * 86_400]))}) for days in (9, 44))
    np.testing.assert_allclose(list(soon.values()), list(later.values()), atol=0.005)
    features = bandit._now.learner.features.encoding.features
    assert sum(feature.kind == "ramp" for feature in features) == 1
