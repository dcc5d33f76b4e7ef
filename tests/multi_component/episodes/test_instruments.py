"""One short run, which peaks and then falls, as a researcher would watch it."""

import json

import gymnasium
import imageio.v2 as imageio
import numpy as np
import pytest

from mixture_agents import load, train
from multi_component.harness import commands
from multi_component.harness.run_directory import RunDirectory
from tests.multi_component import tasks

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("uncompiled")]


class Fickle(gymnasium.Env):
    """One step, which pays for the action that is `liked`. Only training's copies change theirs."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    steps = 0

    def reset(self, seed=None, options=None):
        self.shade = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps, self.shade = self.steps + 1, 255
        return np.zeros(1, np.float32), float(action == (self.steps <= 16)), True, False, {}

    def render(self):
        return np.full((16, 16, 3), self.shade, np.uint8)


gymnasium.register("Fickle-v0", Fickle)
SETTINGS = {"gin_file": "ppo.gin", "env": "Fickle-v0", "steps": 2048}
# With one episode for each copy, evaluation's copies stay short of their 16 steps.
EVALUATIONS = ["RunSettings.eval_every_steps = 256", "EpisodicSettings.eval_episodes = 4"]
SETTINGS["gin_param"] = tasks.bindings_for("ppo", EVALUATIONS)


def test_a_run_logs_its_instruments_keeps_its_best_and_is_filmed(tmp_path):
    rows = []
    summary = train(tmp_path, **SETTINGS, callbacks=[rows.append])
    assert (summary["eval_return"], summary["best_policy"]["eval_return"]) == (0, 1)
    assert [load(tmp_path, best=best).act([0.0]) for best in (False, True)] == [0, 1]
    stored = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert (rows[:-1], len(rows)) == (stored[:-1], 8)
    first = rows[0]
    assert first["entropy/actor"] == pytest.approx(np.log(2), abs=0.01)
    assert first["learning_rate/critic"] == pytest.approx(8.875e-4)
    assert 0 < first["kl/actor"] < 0.01 < first["gradient_norm/actor"]
    assert {"clip_fraction/actor", "explained_variance/critic", "steps_per_second"} <= set(first)
    page = (tmp_path / "report.html").read_text()
    assert all(f"<figcaption>{title}" in page for title in ("KL", "Entropy", "Gradient norm"))
    for name in ("film.gif", "film.mp4"):
        scores = commands.evaluate(
            RunDirectory(tmp_path), [], {}, 2, is_best=True, video_path=tmp_path / name
        )
        assert scores["eval_return"] == 1
        assert [round(f.mean() / 255) for f in imageio.mimread(tmp_path / name)] == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "cause, setting",
    [("target_return", {"target_return": 1}), ("callback", {"callbacks": [lambda row: True]})],
)
def test_a_run_ends_early_and_is_exported(cause, setting, tmp_path):
    summary = train(tmp_path, **SETTINGS, **setting)
    assert (summary["ended_by"], summary["environment_steps"]) == (cause, 256)
    assert load(tmp_path).act([0.0]) == 1
