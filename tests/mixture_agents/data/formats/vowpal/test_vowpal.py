import contextlib
import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixture_agents.data.formats import table_file
from mixture_agents.data.formats.naming import KnownColumns
from mixture_agents.data.formats.vowpal import detection, dsjson
from mixture_agents.data.formats.vowpal import text as vowpal_text
from mixture_agents.data.formats.vowpal.reading import Reading
from mixture_agents.data.table_format import BOOKKEEPING, TableFormat
from multi_component.errors import UserError
from tests.mixture_agents.data.conftest import rows_of

SINGLE = "2:-1:0.25 'a|user:2 age:1.5 new new | c=red\n1 3:0.5:0.5 b| c:blue\n| x:-3e1\n"
MULTI = (
    "shared |u age:3\n|a id=x\n0:-2:0.75 |a id=y size:4\n\n"
    "shared |u age:4\n0:1:0.5 |a size:4 id=y\n|a id=z\n\n"
)
ARMS = [{"a": {"id": name}} for name in "xyz"]
REQUEST = {"c": {"u": {"age": 3, "city": "Oslo", "_x": 1}, "_multi": ARMS}}
DECIDED = REQUEST | {"a": [3, 1, 2], "p": [0.7, 0.2, 0.1]}
EVENT = DECIDED | {
    "_label_cost": -1,
    "_label_probability": 0.7,
    "_label_Action": 3,
    "_labelIndex": 2,
}


def as_text(content):
    if isinstance(content, str):
        return content
    return "".join(json.dumps(e) + "\n" for e in (content if type(content) is list else [content]))


def with_context(**features):
    return EVENT | {"c": features | {"_multi": ARMS}}


@pytest.fixture
def read(tmp_path):
    """The contexts by column; the outcomes and available arms by first action number; the rest."""

    def read(content, name="log.vw", known=None, **options):
        (tmp_path / name).write_text(as_text(content), encoding="utf-8")
        cells = table_file.load(tmp_path / name, [], TableFormat(**options), known=known)
        rows = [dict(zip(cells.names, row, strict=True)) for row in rows_of(cells, True)]
        number = {key: offer.number for key, offer in cells.offers.items()}
        lists = [(row.get("available_actions") or "").split("|") for row in rows]
        return SimpleNamespace(
            columns={n: [row[n] for row in rows] for n in cells.names if n not in BOOKKEEPING},
            outcomes=[
                (number.get(row["action"]), row["reward"], row["propensity"]) for row in rows
            ],
            available=[[number[key] for key in keys if key] for keys in lists],
            **{key: getattr(cells, key) for key in ("offers", "new_paths", "warnings")},
        )

    return read


def test_single_lines(read):
    log = read(SINGLE)
    assert log.outcomes == [(2, 1, 0.25), (3, -0.5, 0.5), (None, None, None)]
    assert log.available == [[], [1, 3], []]
    assert log.columns == {
        "age": [3, 0, 0],
        "new": [4, 0, 0],
        "c": ["red", "blue", None],
        "x": [0, 0, -30],
    }


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (
            "|u likes=tea likes=jam\n|u likes=jam likes=tea\n|u likes=jam\n",
            {"likes": ["jam|tea", "jam|tea", "jam"]},
        ),
        ("| city=Oslo:1\n| city=Oslo\n| city=Oslo:0\n", {"city": ["Oslo", "Oslo", None]}),
        ("| t=a\n| t=a:0.5\n| t=b\n", {"t=a": [1, 0.5, 0], "t": [None, None, "b"]}),
        ("|u:2 t=a\n", {"t": ["a"], "t_weight": [2]}),
        ("|f :1 :2\n|f new :1 :2\n", {"f_0": [1, 1], "f_1": [2, 2], "new": [0, 1]}),
        ("|u age:3\n|u age=unknown\n", {"age": [3, 0], "u^age:text": [None, "unknown"]}),
        ("| \u00e9=\u00e9\n| e\u0301=e\u0301\n", {"\u00e9": ["\u00e9"] * 2}),
        ("|u a\u00a0b\n", {"a\u00a0b": [1]}),
        (with_context(_text="tea  likes"), {"_text": ["likes|tea"]}),
        (
            [with_context(U=[{"time": "am"}, {"dev": "pc"}]), with_context(U=[{"dev": "pc"}])],
            {"time": ["am", None], "dev": ["pc", "pc"]},
        ),
        ([with_context(on=True), with_context(on=False), with_context()], {"on": [1, 0, 0]}),
        (with_context(v=[1, None, 2]), {"v_0": [1], "v_1": [2]}),
        ('{"c":{"t":"b","t":"a","_multi":[{},{}]}}', {"t": ["a|b"]}),
    ],
)
def test_features_are_a_bag(read, content, columns):
    assert read(content).columns == columns


def test_an_arm_of_a_multi_line_example_is_known_by_its_features(read):
    log = read(MULTI)
    assert log.outcomes == [(2, 2, 0.75), (2, -1, 0.5)]
    assert [(offer.features, offer.moves) for offer in log.offers.values()] == [
        ({"a^id": "x"}, False),
        ({"a^id": "y", "a^size": 4}, True),
        ({"a^id": "z"}, False),
    ]


@pytest.mark.parametrize(
    "content",
    [
        "shared |\n|a id=hat sale:0\n|a id=cap\n\nshared |\n|a id=hat\n|a id=cap\n",
        "shared |\n|a id=hat t=a t=b\n|a id=cap\n\nshared |\n|a id=hat t=b t=a\n|a id=cap\n",
        "shared |\n|a id:0\n|a id:1\n\nshared |\n|a id\n|a\n",
        [{"c": {"_multi": [{"id": "a", **sale}, {"id": "b"}]}} for sale in ({"sale": False}, {})],
        [{"c": {"_multi": [{"_text": t} for t in ts]}} for ts in (("a b", "c"), ("c", "b a"))],
    ],
)
def test_spellings_of_one_arm_are_not_twins(read, content):
    assert len(read(content).offers) == 2


@pytest.mark.parametrize(
    ("content", "outcome", "available"),
    [
        ("1:1 2:0.5:0.4 3:2 | x\n", (2, -0.5, 0.4), [1, 2, 3]),
        ("2 | x\n", (None, None, None), [2]),
        ("|\n", (None, None, None), []),
        ("2:1:0.5| x\n", (2, -1, 0.5), []),
        ("e17\t2:1:0.5 | x\n", (2, -1, 0.5), []),
        ("shared\n|\n0:1:0.5 \n", (2, -1, 0.5), [1, 2]),
        (EVENT, (3, 1, 0.7), [1, 2, 3]),
        (DECIDED, (3, None, 0.7), [1, 2, 3]),
        (REQUEST, (None, None, None), [1, 2, 3]),
        (EVENT | {"_skipLearn": True}, (3, None, 0.7), [1, 2, 3]),
        (EVENT | {"_label_Action": 0}, (3, 1, 0.7), [1, 2, 3]),
        (EVENT | {"_label_Action": 3.0, "a": ["3", "1", "2"]}, (3, 1, 0.7), [1, 2, 3]),
        (DECIDED | {"_label_Cost": -1}, (3, 1, 0.7), [1, 2, 3]),
        (DECIDED | {"_label_Action": 1, "_label_cost": 2}, (1, -2, 0.2), [1, 2, 3]),
        ([{"RewardValue": 1.0, "EventId": "e9"}] * 60 + [EVENT], (3, 1, 0.7), [1, 2, 3]),
        ([EVENT, {"RewardValue": 1.0, "EventId": "e9"}], (3, 1, 0.7), [1, 2, 3]),
        ({"x": 1, "_multi": [{"i": 1}, {"i": 2, "_label": "0:1:0.5"}]}, (2, -1, 0.5), [1, 2]),
        ({"x": 1, "_label": {"Action": 2, "Cost": 1, "Probability": 0.5}}, (2, -1, 0.5), []),
    ],
)
def test_labels(read, content, outcome, available):
    log = read(content)
    assert (log.outcomes, log.available) == ([outcome], [available])


@pytest.mark.parametrize(
    ("content", "examples"),
    [
        ("| a\n| b\n1:0:0.5 | c\n| d\n", 4),
        ("| a\n| b\n1:0:0.5 | c\n\n| d\n| e\n\n", 5),
        ("| a\n| b\n| a\n\n| b\n| b\n| a\n", 6),
        ("1:1:0.5 | x\n\n2:1:0.5 | y\n\n| z\n", 3),
        ("1 2 | a\n| b\n\n| a\n| b\n", 4),
        ("|\n" * 5, 5),
        ("| a\n0:1:0.5 | b\n", 1),
        ("| a\n| b\n\n| b\n| a\n\n", 2),
        ("| a\n2:1:0.5 | b\n\n1:1:0.5 | c\n| d\n", 2),
        ("| a\n| b\n\nshared | x\n| c\n| d\n", 2),
    ],
)
def test_single_line_and_multi_line_files_are_told_apart(read, content, examples):
    assert len(read(content).outcomes) == examples


def test_the_run_settles_what_an_unlabelled_file_leaves_open(read):
    arms = KnownColumns({"x": True}, has_described_arms=True)
    assert len(read("|a id=hat\n|a id=cap\n", known=arms).outcomes) == 1
    assert len(read("| x:1\n| x:2\n\n| x:2\n| x:1\n", known=arms).outcomes) == 4


@pytest.mark.parametrize("name", ["log", "log.csv", "log.tsv", "log.json"])
@pytest.mark.parametrize("content", ["|u a b\n|u c\n", MULTI, EVENT])
def test_the_suffix_does_not_matter(read, name, content):
    assert read(content, name).outcomes


@pytest.mark.parametrize(
    "content",
    [
        "|\n|\n",
        "| a b\n| c\n",
        " | a\n | b\n",
        "2 | x\n2 3 | x\n",
        "'e1 |u a |v b\n'e2 |u b |v b\n",
        "e1|u a\ne2|u b\n",
        "e1| a:1\n",
        "shared |u a\n|a x\n",
        "shared | a\n| x\n",
        "Monday\n1:0:0.5 | a\n",
    ],
)
def test_its_text_is_recognised(content):
    assert detection.is_text(content.splitlines(keepends=True))


@pytest.mark.parametrize(
    "content",
    [
        "x|action|reward\n1|2|0\n",
        "x|label\n1|a b\n",
        "x| label\n1| a\n",
        "x | label\n1 | a\n2 | b\n",
        "|first name|label\n0|a b|c\n",
        "  | x | label\n1 | 5 | a\n2 | 6 | b\n",
        "| x | label |\n|---|---|\n| 1 | a |\n",
        "time|city\n12:30:45|New York\n12:30:01|Oslo\n",
        "room|price\nshared|5\nshared room|6\n",
        "shared|x|label\n1|2|a\n",
        "x,available_actions\n1,a|b\n2,a|b c=d\n",
        "a|b,label\n1,x\n",
    ],
)
def test_a_table_with_bars_is_not(content):
    assert not detection.is_text(content.splitlines(keepends=True))


def test_a_feature_keeps_its_namespace(read):
    first = read("|user age:26\n")
    assert first.new_paths == {"age": "user^age"}
    run = KnownColumns({"age": True}, first.new_paths)
    both = read("|car age:6 |user age:26\n", known=run)
    assert (both.columns, both.new_paths) == ({"car^age": [6], "age": [26]}, {"car^age": "car^age"})
    car = read("|car age:6\n", known=run)
    assert car.columns == {"car^age": [6], "age": [0]}
    assert "none of the run's features" in car.warnings[0]


def test_a_nested_column_of_json_lines_keeps_its_path_too(tmp_path):
    (tmp_path / "log.jsonl").write_text('{"car": {"age": 6}}\n')
    run = KnownColumns({"age": True}, {"age": "user^age"})
    cells = table_file.load(tmp_path / "log.jsonl", [], TableFormat(), known=run)
    with contextlib.closing(cells):
        assert (cells.names, cells.find("age")) == (["car^age"], [])


def test_a_namespace_or_a_feature_is_ignored_by_name(read):
    assert read("|u a c=d e=f |v b=c\n", ignore=["v", "u^c", "e"]).columns == {"a": [1]}


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("|user Age:26\n", {"age": [26]}),
        ("|user age:26 |car age:6\n", {"user^age": [26], "car^age": [6]}),
        ("|u city=Oslo:1\n", {"city=Oslo": [1]}),
        (with_context(on=False), {"on": ["false"]}),
    ],
)
def test_a_run_that_began_on_a_flat_table_keeps_its_columns(read, content, columns):
    numbers = {name: not isinstance(cells[0], str) for name, cells in columns.items()}
    first = read(content, known=KnownColumns(numbers))
    assert first.columns == columns
    assert read(content, known=KnownColumns(numbers, first.new_paths)).columns == columns


def test_such_a_run_s_column_is_not_guessed_among_namespaces(read):
    content, run = "|car age:6 |user age:26\n", KnownColumns({"age": True})
    with pytest.raises(UserError, match=r"which of 'car\^age' and 'user\^age' its column 'age' is"):
        read(content, known=run)
    assert read(content, known=run, ignore=["car"]).columns == {"age": [26]}


@pytest.mark.parametrize(
    ("content", "word", "value"),
    [
        ("|u bob@example.com sport\n", "bob@example.com", 1),
        ("|u bob@example.com:0.5 sport\n", "bob@example.com", 0.5),
        ("|u who=bob@example.com:0.5 sport\n", "who=bob@example.com", 0.5),
        ("|u user_17 sport\n", "user_17", 1),
        ("|u 4155550123 sport\n", "4155550123", 1),
        (with_context(u={"bob@example.com": True, "sport": True}), "bob@example.com", 1),
    ],
)
def test_a_word_that_may_identify_a_person_is_a_tag_and_no_column(read, content, word, value):
    columns = {"_features": [json.dumps([word + ":=0.5" * (value != 1)])], "sport": [1]}
    first = read(content)
    assert first.columns == columns
    run = KnownColumns({"_features": False, "sport": True}, first.new_paths)
    assert read(content, known=run).columns == columns


def test_no_namespace_or_message_names_a_person_and_amounts_keep_their_names(read):
    assert "bob" not in str(list(read("|bob@example.com a |u a\n").columns))
    assert "bob" not in read("| bob@example.com:5%\n").warnings[0]
    with pytest.raises(UserError, match="the feature '<hidden>' is not finite"):
        read("| bob@example.com:nan\n")
    assert list(read("| u1:1 id2:3\n| u1:0.5\n").columns) == ["u1", "id2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1:0:0.5 | a b\n1:0:0.5 | a", "line 2: it may be cut off"),
        ("shared | a\n| b\n\n0:0:0.5 | c\n", "line 4: an empty line may have cut this example"),
        ("1:1 2:0.5:0.4 | x\n" * 3, "line 1 and 2 more: the costs of actions that have no"),
        ("| a\n| b\n\n| b\n| a\n", "read as the actions of one example"),
        ("| a\n| b\n\n| c\n| d\n", "each line is read as an example"),
        ("shared | a\n0:0:0.5 | b c=d\n| c=d b\n| e\n", "line 3: an action is written twice"),
        (EVENT | {"c": {"_multi": [*ARMS, ARMS[2]]}}, "line 1: an action is written twice"),
        ("| a:5%\n", "a value of 'a' only starts as a number"),
        ([{"RewardValue": 1}, EVENT], "line 1: it holds no decision, and is skipped"),
        (EVENT | {"p": [0.2, 0.1, 0.7]}, "disagrees with _label_probability"),
        (EVENT | {"_label_Action": 1}, "_labelIndex is used"),
    ],
)
def test_doubts_are_named(read, content, message):
    [warning] = read(content).warnings
    assert message in warning


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1:0:0.5 | a\n0:1:0.5 | a\n", "line 2: the action '0' is not .* counting from 1"),
        ("1:0:0.5 | a\n1:0:0.", "line 2: it is cut off"),
        ("1:nan:0.5 | a\n", "the cost, 'nan', is not a finite number"),
        ("1:0 | a\n", "not action:cost:probability"),
        ("1:0:0.5 | a:1,5\n", "the value of 'a:1,5' is not a number"),
        ("1:0:0.5 | a\n| a:nan\n", "line 2: the feature 'a' is not finite"),
        ("1:0:0.5 2:1:0.5 | a\n", "a probability for more than one action"),
        ("shared | a\n0:0:0.5 | b\nshared | a\n| b\n", "line 3: .*an empty line must come"),
        ("shared | a\n0:0:0.5 | b\n0:1:0.5 | c\n| d\n", "line 3: .*more than one action"),
        ("shared | a\n0:0 | b\n| c\n", "line 2: a cost has no probability"),
        (
            "shared | a\n0:0:1 | b\n" + "| c\n" * 10_000,
            "over 10,000 actions, which is the limit",
        ),
        ("1:0:1 | " + " ".join(f"w{n}=a" for n in range(10_001)), "'w10000' passes the limit"),
        (as_text(EVENT) * 2 + "{", r"^[^,]*, line 3: it is cut off"),
        ("1:0:0.5 | " + "a " * 1_000_001, "line 1: it is longer than the limit"),
        ("ccb shared | a\nccb action | b\nccb slot 0:1:0.5 | c\n", r"line 1: .*\(CCB\)"),
        ("slates shared 0.8 | a\nslates action 0 | b\nslates slot 0:1 |\n", "line 1: .*slates"),
        ("ca 1.5:0:0.2 | a\n", "continuous actions"),
        ({"c": {"_multi": ARMS, "_slots": [{}]}, "_outcomes": []}, r"line 1: .*\(CCB\)"),
        ({"_multi": [{"_slot_id": 0}], "_slots": [{}]}, "line 1: .*slates"),
        ({"_label_ca": {"cost": 1}, "c": {}}, "continuous actions"),
        (EVENT | {"_label_Action": 0, "_labelIndex": -1}, "0, is not among 1 to 3"),
        (REQUEST | {"_label_cost": 1}, "a cost, but no _labelIndex"),
        (EVENT | {"_label_reward": 1}, "'_label_reward' is no part of"),
        ([EVENT, EVENT | {"pdrop": 0.5}], "line 2: pdrop changes"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content, "log.csv" if message.startswith("line 1") else "log.vw")


PIECES = [*"|: \n='\t^_\0é", "\n\n", "shared", "1", "0.5", "-", "nan", "1e999", "a", "1:0:0.5 "]
KEYS = st.sampled_from(["_multi", "a", "", "_text", "_label", "Cost"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(PIECES)).map("".join)
    | st.builds(
        lambda text, at, piece: text[:at] + piece + text[at + 1 :],
        st.sampled_from([SINGLE, MULTI]),
        st.integers(0, len(MULTI)),
        st.sampled_from(PIECES),
    )
    | st.dictionaries(st.sampled_from([*EVENT, "pdrop", "_label"]), JSON, max_size=2).map(
        EVENT.__or__
    )
)
def test_any_input_is_read_or_refused_with_its_line(tmp_path_factory, content):
    reading = Reading(tmp_path_factory.getbasetemp() / "any.vw", TableFormat())
    reading.path.write_text(as_text(content), encoding="utf-8")
    try:
        rows = list((vowpal_text if isinstance(content, str) else dsjson).read(reading))
    except UserError as error:
        assert "any.vw" in str(error)
        assert "\n" not in str(error)
    else:
        assert all(row["action"] in (None, *reading.offers.by_key) for _, row in rows)


def test_a_list_of_json_lines_is_ignored_by_its_name(load):
    content = json.dumps({"v": [0] * 1001, "u": {"v": [1]}, "v_0": 2})
    assert load(content, "t.jsonl", ignore=["v"]) == (["v_0"], [("2",)], [])
