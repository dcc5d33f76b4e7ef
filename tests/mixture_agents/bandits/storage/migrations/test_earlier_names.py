"""A run that named its columns and arms by earlier rules still finds them in a nested file."""

import copy
import dataclasses
import json

import pytest

import mixture_agents
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.bandit import learner_of
from mixture_agents.bandits.storage.migrations import earlier_names
from mixture_agents.bandits.storage.migrations.earlier_names import EarlierColumns
from tests.mixture_agents.bandits.learning.test_logged import opened, run_with
from tests.mixture_agents.data.formats.vowpal import test_vowpal
from tests.mixture_agents.data.formats.vowpal.test_vowpal import with_context
from tests.stored import archives

read = test_vowpal.read


def arms_after(path, content, arms):
    path.write_text(content if isinstance(content, str) else json.dumps({"c": {"_multi": content}}))
    learner = run_with(arms)
    learner.features.earlier_names = earlier_names.opened
    with opened(path, learner) as (_, after):
        return after


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("|user age:26\n", {"age": [26]}),
        ("|user age:26 |car age:6\n", {"user^age": [26], "car^age": [6]}),
        ("|u t=b t=a\n", {"t": ["b"], "t+": ["a"]}),
        ("|u city=Oslo:1\n", {"city=Oslo": [1]}),
        ("|f new :5 :6\n", {"new": [1], "f_1": [5], "f_2": [6]}),
        ("|u size:5kg\n", {"size": ["5kg"]}),
        (with_context(on=False), {"on": ["false"]}),
        (with_context(u={"v": [1]}, w={"v": [2]}), {"u^v_0": [1], "w^v_0": [2]}),
        (with_context(U=[{"x": 1}], V=[{"x": 2}]), {"U_0^x": [1], "V_0^x": [2]}),
    ],
)
def test_a_run_that_stored_no_paths_keeps_its_columns(read, content, columns):
    numbers = {name: not isinstance(cells[0], str) for name, cells in columns.items()}
    first = read(content, known=EarlierColumns(numbers))
    assert first.columns == columns
    assert read(content, known=EarlierColumns(numbers, first.new_paths)).columns == columns


def test_such_a_run_s_column_takes_the_namespace_whose_values_fit(read):
    run = EarlierColumns({"age": True}, typical={"age": [20, 39]})
    log = read("|car age:6 |user age:26\n", known=run)
    assert log.columns == {"car^age": [6], "age": [26]}
    assert "'user^age' is taken" in log.warnings[0]


@pytest.mark.parametrize(
    ("stored", "content"),
    [
        (
            [{"a^id": "cap"}, {"a^id": "hat", "a^t": "a", "a^t+": "b", "a^sale": 0.0}],
            "shared |\n|a t=b id=hat t=a\n|a id=cap sale:0\n",
        ),
        (
            [{"a^id": 1.0}, {"a^new": 1.0, "a^a_1": 5.0, "a^c=d": 1.0}],
            "shared |\n|a :5 c=d new\n|a id\n",
        ),
        ([{"a^id": 1.0}, {"a^id": 0.0}], "shared |\n|a id:0\n|a id:1\n"),
        (
            [{"^id": "a", "^on": "false", "U_1^k": "x y"}, {"^id": "b", "^on": "true", "^v_0": 2}],
            [{"id": "b", "on": True, "v": [2], "_text": "tea"}, {"id": "a", "U": [{"k": "x y"}]}],
        ),
    ],
)
def test_arms_that_were_stored_by_all_their_features_are_known(tmp_path, stored, content):
    identities = {json.dumps(item, sort_keys=True): str(n) for n, item in enumerate(stored, 1)}
    arms = Arms(["1", "2"], items=dict(zip("12", stored, strict=True)), identities=identities)
    once = arms_after(tmp_path / "log", content, arms)
    assert (once.names, once.playable) == (["1", "2"], ["1", "2"])
    assert [name for key, name in once.identities.items() if key not in identities] == ["2", "1"]
    assert dataclasses.asdict(arms_after(tmp_path / "log", content, once)) == dataclasses.asdict(
        once
    )


def test_arms_that_were_stored_by_position_take_their_words(tmp_path):
    arms = [{"_text": "green tea"}, {"_text": "black tea"}]
    events = "".join(json.dumps({"c": {"_multi": each}}) + "\n" for each in (arms, arms[::-1]))
    after = arms_after(tmp_path / "log", events, Arms(["1", "2"]))
    assert (after.names, after.items["1"]) == (["1", "2"], {"^_text": ["green", "tea"]})


@pytest.mark.slow
def test_only_a_run_that_began_in_an_earlier_format_has_those_rules_and_it_keeps_them(tmp_path):
    old, new = (
        mixture_agents.load(archives.unpack(1, "items", tmp_path)),
        mixture_agents.Bandit([1, 2]),
    )
    for bandit, rules in [(old, earlier_names.opened), (new, None)]:
        bandit.save(tmp_path / f"saved_{bool(rules)}", export=False)
        again = copy.deepcopy(mixture_agents.load(tmp_path / f"saved_{bool(rules)}"))
        assert learner_of(again).features.earlier_names is rules
