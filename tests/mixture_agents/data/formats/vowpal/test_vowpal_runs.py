"""Vowpal Wabbit's files meet a run: its arms from day to day, and its decisions."""

import csv
import json
import random

import gin
import pytest

import mixture_agents
from mixture_agents.bandits import prediction
from mixture_agents.bandits.arms import slot_features
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.bandit import learner_of
from tests.mixture_agents.bandits.learning.test_logged import opened, run_with


def arms_after(path, content, arms):
    path.write_text(content if isinstance(content, str) else json.dumps({"c": {"_multi": content}}))
    with opened(path, run_with(arms)) as (_, after):
        return after


def test_arms_share_the_values_of_a_repeated_category(tmp_path):
    arms = arms_after(tmp_path / "log", "shared |\n| t=a t=b\n| t=b\n| t=c\n", Arms())
    [shared] = slot_features.encode(arms.slots, arms.items).T
    assert shared[0] == shared[1] > shared[2]


def test_a_line_that_lists_no_actions_keeps_every_arm_live(tmp_path):
    arms = Arms(["1", "2", "3"])
    assert arms_after(tmp_path / "log", "1:0:0.5 | x\n2 | x\n", arms).playable == arms.names
    assert arms_after(tmp_path / "log", "1:0:0.5 2 | x\n2 | x\n", arms).playable == ["1", "2"]


@pytest.mark.slow
def test_train_resume_and_predict(tmp_path):
    def train(name, context):
        lines = []
        for _ in range(400):
            tags, action = rng.sample(["tea", "jam", "ham", "pie"], 2), rng.randint(1, 2)
            cost = -((action == 2) == ("tea" in tags))
            lines.append(f"{action}:{cost}:0.5 |u likes={tags[0]} likes={tags[1]} {context()}\n")
        (tmp_path / name).write_text("".join(lines))
        gin.clear_config()
        files = ["mixture_from_logs.gin", "mixture_linear.gin"]
        mixture_agents.train(tmp_path / "run", gin_file=files, log=tmp_path / name, resume=True)

    def decide(content):
        request = prediction.Request(tmp_path / "in.csv", tmp_path / "out.csv", greedy=True)
        request.data.write_text(content)
        prediction.predict(learner.copy(), request)
        with request.output.open() as file:
            return list(csv.DictReader(file))

    rng = random.Random(0)
    train("monday.csv", lambda: f"|user age:{rng.randint(20, 40)}")
    train("tuesday.csv", lambda: f"|car age:{rng.randint(0, 9)}")
    learner = learner_of(mixture_agents.load(tmp_path / "run"))
    assert learner.features.encoding.columns.keys() == {"likes", "age", "car^age"}
    unseen = decide("|u likes=tea likes=fig\n|u likes=jam likes=ham likes=pie\n")
    assert [row["action"] for row in unseen] == ["2", "1"]
    assert [row["action"] for row in decide("2 |u likes=jam\n1 |u likes=tea\n")] == ["2", "1"]
    assert len(decide("|\n" * 5)) == 5
    assert len(decide('{"c": {"x": 1, "_multi": [{"id": "a"}, {"id": "b"}]}}')) == 1
