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


def write_examples(path, words, count=600):
    """Action 2 pays if the example's first word is an even one."""
    rng, lines = random.Random(0), []
    for _ in range(count):
        number, action = rng.randrange(40), rng.randint(1, 2)
        lines.append(f"{action}:{-((action == 2) == (number % 2 == 0))}:0.5 {words(number, rng)}\n")
    path.write_text("".join(lines))
    return path


def columns_of(bandit):
    return set(learner_of(bandit).features.encoding.columns)


def test_a_vocabulary_of_any_size_is_one_column_and_its_rows_count_once(tmp_path):
    def words(number, rng):
        rare = " ".join(f"x{rng.randrange(10**5)}:0.5" for _ in range(25))
        return f"|text length:{number // 2} w{number} {rare}"

    bandit, path = mixture_agents.Bandit(["1", "2"], seed=0), tmp_path / "log.vw"
    assert bandit.learn(write_examples(path, words))["rows_learnt"] == 600
    assert len(set(path.read_text().split())) > 12_000
    assert columns_of(bandit) == {"length", "_features"}
    asked = [{"length": 3, "_features": [word, "x7:=0.5"]} for word in ("w6", "w7")]
    assert [row["action"] for row in bandit.decide(asked, greedy=True)] == ["2", "1"]
    assert bandit.learn(path)["rows_already_learnt"] == 600
    bandit.learn(write_examples(path, lambda number, _: f"|text w{number} unheard", 40))
    assert columns_of(bandit) == {"length", "_features"}


@pytest.mark.parametrize(
    "token",
    ["| secret{}@example.com", "| secret{}@example.com:2", "| secret-user{}", "|user secret{}"],
)
def test_an_identifier_is_learnt_from_and_is_no_column_s_name(tmp_path, token):
    bandit = mixture_agents.Bandit(["1", "2"], seed=0)
    bandit.learn(write_examples(tmp_path / "log.vw", lambda n, _: f"{token.format(n)} |page sport"))
    assert columns_of(bandit) == {"_features", "sport"}
    asked = [{"sport": 1, "_features": [token.split()[1].split(":")[0].format(n)]} for n in (6, 7)]
    assert [row["action"] for row in bandit.decide(asked, greedy=True)] == ["2", "1"]
    bandit.save(tmp_path / "run", export=False)
    public = [path for path in (tmp_path / "run").iterdir() if path.is_file()]
    assert {"run.json", "report.html"} <= {path.name for path in public}
    assert [path for path in public if b"secret" in path.read_bytes()] == []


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
