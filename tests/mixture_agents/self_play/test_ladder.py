"""The choice of levels that differ."""

import numpy as np
import pytest

from mixture_agents.self_play.bots.ladder import Estimate, rungs
from mixture_agents.self_play.league import ratings


@pytest.mark.parametrize("radius, expected", [(10, [490, 380, 200]), (70, [380, 200]), (200, [])])
def test_rungs_are_a_sixth_of_the_way_apart_and_their_intervals_do_not_meet(radius, expected):
    values = [0, 50, 200, 380, 370, 490, 550, 600, 700, -30]
    strengths = {str(value): Estimate(value, radius) for value in values}
    assert rungs(strengths, "0", "600") == list(map(str, expected))


def test_a_ratings_error_is_that_of_its_log_odds():
    errors = ratings.rating_errors(np.array([[0, 50], [50, 0]]), np.zeros(2))
    assert errors == pytest.approx([34.74] * 2, abs=0.01)  # 400 / ln(10) / sqrt(100 / 4).
