import contextlib
import gzip
import json
from types import SimpleNamespace

import duckdb
import gin
import numpy as np
import pytest

from mixture_agents.bandits.arms import slot_features
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.learning import intake, opening
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.data.features.encoder import Encoder
from mixture_agents.data.features.encoding import EncodedColumn, Encoding, Feature
from mixture_agents.data.logs import items as item_files
from mixture_agents.data.table_format import MAX_ARMS, LogColumns, TableFormat
from mixture_agents.data.tables import file_source
from multi_component.errors import UserError

ROWS = [(1.5, "red", 2, 1, 0.25), (0, "blue", 1, None, 0.5), (-3, "red", 1, -0.5, 0.75)]
NAMES = ["size", "colour", "action", "reward", "propensity"]
CLEAN = (
    "size,colour,action,reward,propensity\n1.5,red,2,1,0.25\n0,blue,1,,0.5\n-3,red,1,-0.5,0.75\n"
)
JSON_LINES = "".join(json.dumps(dict(zip(NAMES, row, strict=True))) + "\n" for row in ROWS)
DSJSON = "".join(
    json.dumps(
        {"a": [a, 3 - a], "p": [p, 1 - p], "_label_cost": r and -r}
        | {"c": {"u": {"size": size, "colour": colour}, "_multi": [{"n": 5}, {"n": 6}]}}
    )
    + "\n"
    for size, colour, a, r, p in ROWS
)
KNOWN = Encoding(
    {"size": EncodedColumn("number"), "colour": EncodedColumn("category")},
    [Feature("colour", "value", "red")],
)


def run_with(arms=None, encoding=None, **flags):
    """A learner that has those, and has learnt nothing."""
    learner = Learner(BanditSettings(0, TableFormat(), log_columns=LogColumns(**flags)), print)
    learner.arms = arms or Arms()
    if encoding:
        learner.features.encoder, learner.features.is_fitted = Encoder(encoding), True
    return learner


@contextlib.contextmanager
def opened(path, learner):
    """The log, and the arms that the run would have with it."""
    with opening.opened(learner, path) as file:
        log = opening.as_log(learner, file, learner.settings.log_columns, None)
        yield log, intake.arms_after(learner.arms, log, retires=True, most=MAX_ARMS)


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", columns=None, arms=None, items=None, **flags):
        path, learner = tmp_path / name, run_with(arms, columns, **flags)
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with opened(path, learner) as (log, arms):
            if items:
                (path := tmp_path / "items.csv").write_text(items)
                listed = item_files.read_file(path, None, log.form, arms.text_features)
                arms = arms.with_items(listed, log.form, MAX_ARMS)
            chunks = opening.for_run(learner, log, arms)
            return arms, [SimpleNamespace(**vars(rows), keys=keys) for rows, keys in chunks]

    return read


def rewarded_rows(arms, chunks):
    assert set(arms.names) >= {name for log in chunks for name in log.action if name}
    return [
        (*(c.values[i] for c in log.contexts.columns), log.action[i], r, log.propensity[i])
        for log in chunks
        for i, r in enumerate(log.reward)
        if not np.isnan(r)
    ]


EXPECTED = [(1.5, "red", "2", 1, 0.25), (-3, "red", "1", -0.5, 0.75)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.csv", CLEAN),
        ("log.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("log.csv", "\ufeffMonday;\n\n" + CLEAN.title().replace("Red", "red").replace(",", " ; ")),
        ("log.csv", CLEAN.replace(",2,1,", ",2.0,True,")),
        ("log.jsonl", JSON_LINES),
        ("log.txt", "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n")),
        ("log.jsonl", JSON_LINES.replace('{"s', '{"u": {"s').replace(', "action"', '}, "action"')),
        (
            "log.vw",
            "2:-1:0.25 | size:1.5 colour=red\n| colour=blue\n1:0.5:0.75 | colour=red size:-3",
        ),
        (
            "log.dat",
            "shared |u size:1.5 colour=red\n| n:5\n0:-1:0.25 | n:6\n\nshared |u colour=blue\n"
            "| n:5\n| n:6\n\nshared |u size:-3 colour=red\n0:0.5:0.75 | n:5\n| n:6\n",
        ),
        ("log.json", DSJSON),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_every_format_gives_the_same_rows(read, name, content):
    arms, [log] = read(content, name)
    assert rewarded_rows(arms, [log]) == EXPECTED
    assert (log.contexts.columns[0].values[1], log.keys.rewarded.tolist()) == (
        0,
        [True, False, True],
    )
    assert log.keys.hashes[0] == read(CLEAN)[1][0].keys.hashes[0]


def test_parquet_with_other_names_in_another_order_and_in_chunks(read, tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text(CLEAN)
    columns = "propensity p, reward click, size, action::DOUBLE item, colour"
    duckdb.read_csv(str(tmp_path / "a.csv")).select(columns).write_parquet(f"{tmp_path}/a.parquet")
    monkeypatch.setattr(file_source, "_CHUNK_ROWS", 2)
    flags = {"action": "item", "reward": "click", "propensity": "P"}
    assert rewarded_rows(*read(None, "a.parquet", **flags)) == EXPECTED
    with pytest.raises(UserError, match="'propensity', row 3: the propensity 75 is outside"):
        read(CLEAN.replace("0.75", "75"))


def test_options_settle_decimal_commas_and_words_for_no_value(read):
    gin.parse_config(["TableFormat.decimal_separator = ','", "TableFormat.missing = ['TBD']"])
    content = CLEAN.replace(",,", ",tbd,").replace(",", ";").replace(".", ",")
    assert rewarded_rows(*read(content)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.25", "0"), r"'propensity', row 1: the propensity 0 is outside \(0, 1\]"),
        (CLEAN.replace("0.75", ""), "row 3: there is a reward but no propensity"),
        (CLEAN.replace("-0.5", "inf"), "'reward', row 3: 'inf' is not finite"),
        (CLEAN.replace("-0.5", "tbd"), r"row 3: 'tbd' is not a number.*missing=\['tbd'\]"),
        (CLEAN.replace("0.25", '"0,25"'), "row 1: '0,25' is not a number.*decimal_separator"),
        (CLEAN.replace("red,1", "red,"), "row 3: there is a reward but no action"),
        (CLEAN.replace(",2,", ",A,").replace("red,1", "red,a"), "both the actions 'A' and 'a'"),
        (CLEAN.replace("-3", "big"), "'size', row 3: 'big' is not a number"),
        (CLEAN.replace("red", "1").replace("blue", "2"), "'colour', row 1: '1' is a number, but"),
        (CLEAN.replace("size", "length"), "no column 'size'"),
        (CLEAN.replace("reward", "click"), "no column 'reward'.*with --reward"),
        (CLEAN[:-8], "line 4: Expected Number of Columns: 5"),
        (CLEAN.splitlines()[0], "has no rows"),
        (JSON_LINES[:-8], "line 3: it is cut off"),
        (JSON_LINES.replace("-0.5", "Infinity"), "row 3: 'inf' is not finite"),
        (json.dumps({f"c{n}": n for n in range(10_001)}), "line 1: 'c10000' passes the limit"),
        (CLEAN + "1," + "r" * 3_000_000 + ",1,1,1\n", "line 5: .*[Ll]ine size|line 5: .*limit"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_faults_name_the_file_the_row_and_the_cause(read, content, message):
    with pytest.raises(UserError, match=message) as caught:
        read(content, columns=KNOWN)
    assert "log.csv" in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("lost", [1, 8, 30])
@pytest.mark.parametrize("content", [CLEAN, JSON_LINES])
def test_a_gzip_cut_anywhere_is_refused(read, content, lost):
    whole = gzip.compress((content + content.partition("\n")[2] * 50).encode())
    with pytest.raises(UserError, match=r"log.gz, line \d+: the gzip is cut off"):
        read(whole[:-lost], "log.gz")


def test_available_actions_limit_a_row_and_say_which_arms_are_live(read):
    content = (
        "x,available_actions,action,reward,propensity\n1,b | c,B,1,0.5\n2,,c,0,0.5\n3,b,b,0,1\n"
    )
    arms, [log] = read(content, arms=Arms(["a", "b"]))
    assert (arms.names, arms.playable) == (["a", "b", "c"], ["b", "c"])
    entries, legal = log.candidates.entries()
    assert np.where(legal, log.candidates.ids[entries], "").tolist() == [["b", "c"]] * 2 + [
        ["b", ""]
    ]
    with pytest.raises(UserError, match="row 3: 'c' is not an available action"):
        read(content.replace("3,b,b", "3,b,c"), arms=arms)


@pytest.mark.parametrize(
    ("names", "played"), [(["0", "1"], "1"), (["1", "2"], "2"), (["cat", "dog"], "dog")]
)
def test_vowpal_wabbit_s_second_action_in_a_run_that_began_otherwise(read, names, played):
    arms, [log] = read("2:0:0.5 | size:1\n1:0:0.5 | size:1\n", "a.vw", KNOWN, Arms(names))
    assert (arms.names, log.action[0]) == (names, played)


def test_described_arms_keep_their_names_from_day_to_day(read):
    monday, _ = read("shared | x\n0:0:0.5 | id=a\n| id=b\n", "a.vw")
    tuesday, [log] = read("shared | x\n| id=c\n0:0:0.5 | id=a\n", "a.vw", arms=monday)
    assert (tuesday.names, tuesday.playable, log.action[0]) == (["1", "2", "c"], ["1", "c"], "1")


def test_items_say_which_arms_are_live_and_retired_ones_keep_their_features(read):
    first, _ = read(CLEAN, items="Stock\n,id,price,kind\n0,1,5,hat\n1,2,,hat\n")
    second, _ = read(CLEAN, arms=first, items="kind;action;price\nhat;2;7\ncap;9;1\n")
    assert (second.names, second.playable) == (["1", "2", "9"], ["2", "9"])
    assert first.items["2"] == {"price": None, "kind": "hat"}
    assert slot_features.encode(second.slots, second.items)[:, 0].argsort().tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("id,a\n1,1\n2,2\n1.0,3\n", "row 3: the arm '1.0' is listed twice"),
        ("name,id\nhat,1\n", "lists none of the log's actions in its column 'name'"),
        ("id,a\n1,1\n,2\n", "row 2: the arm has no id"),
    ],
)
def test_bad_items(read, items, message):
    with pytest.raises(UserError, match=message):
        read(CLEAN, items=items)


@pytest.mark.parametrize(
    "content",
    [
        "Decision ID,Available Actions,action,reward,propensity\nq1,a|b,a,1,0.5\n",
        '{"decisionId": "q1", "availableActions": ["a", "b"], "action": "a", "reward": 1, '
        '"propensity": 0.5}',
    ],
    ids=["csv", "json"],
)
def test_a_decision_s_columns_are_known_in_any_style(read, content):
    arms, [log] = read(content)
    assert (arms.names, log.contexts.columns, log.keys.foreign.all()) == (["a", "b"], [], True)


def test_a_run_that_has_such_a_column_as_a_feature_keeps_it(read):
    known = Encoding({"Decision ID": EncodedColumn("category")})
    _, [log] = read("Decision ID,action,reward,propensity\nq1,a,1,0.5\n", columns=known)
    assert (list(log.contexts.by_name()), log.keys.foreign.any()) == (["Decision ID"], False)


def test_a_name_to_ignore_that_no_record_has_is_refused(tmp_path):
    (path := tmp_path / "log.jsonl").write_text(JSON_LINES)
    gin.bind_parameter("TableFormat.ignore", ["Size", "color"])
    with pytest.raises(UserError, match="has no column 'color'"), opened(path, run_with()):
        pass
