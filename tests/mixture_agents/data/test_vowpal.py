import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixture_agents.data.table_format import TableFormat
from mixture_agents.data.vowpal import dsjson
from mixture_agents.data.vowpal import text as vowpal_text
from mixture_agents.data.vowpal.offers import Offer, Offers
from multi_component.errors import UserError

SINGLE = "2:-1:0.25 'a|user:2 age:1.5 new new | c=red\n1 3:0.5:0.5 b| c:blue\n| x:-3e1\n"
MULTI = (
    "shared |u age:3\n|a id=x\n0:-2:0.75 |a id=y size:4\n\n"
    "shared |u age:4\n0:1:0.5 |a size:4 id=y\n|a id=z\n\n"
)
EVENT = {
    "_label_cost": -1,
    "_label_probability": 0.7,
    "_label_Action": 3,
    "_labelIndex": 2,
    "a": [3, 1, 2],
    "p": [0.7, 0.2, 0.1],
    "c": {"u": {"age": 3, "city": "Oslo", "_x": 1}, "_multi": [{"a": {"id": n}} for n in "xyz"]},
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("vowpal") / "log"

    def read(content):
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        reader, offers = vowpal_text if isinstance(content, str) else dsjson, Offers()
        return [row for _, row in reader.read(path, TableFormat(), offers)], offers.by_key

    return read


def outcomes(rows, offers):
    return [(offers[r["action"]], r["reward"], r["propensity"]) for r in rows if r["action"]]


def test_single_lines(read):
    rows, offers = read(SINGLE)
    assert [(o.number, *rest) for o, *rest in outcomes(rows, offers)] == [
        (2, 1, 0.25),
        (3, -0.5, 0.5),
    ]
    assert rows[0].items() >= {"user^age": 3, "user^new": 4, "^c": "red"}.items()
    assert (rows[1]["^c"], len(rows[1]["available_actions"].split("|"))) == ("blue", 2)
    assert rows[2] == {"^x": -30, "action": None, "propensity": None, "reward": None}


def test_an_arm_of_a_multi_line_example_is_known_by_its_features(read):
    rows, offers = read(MULTI)
    moved = Offer(None, {"a^id": "y", "a^size": 4})
    assert outcomes(rows, offers) == [(moved, 2, 0.75), (moved, -1, 0.5)]
    assert [(row["u^age"], row["available_actions"]) for row in rows] == [(3, "0|1"), (4, "1|2")]
    assert len(read("|a x\n0:1:0.5 |a y\n\n0:1:0.5 |a x\n|a y\n")[0]) == 2  # No shared line.
    assert len(read("1:1:0.5 | x\n\n2:1:0.5 | y\n\n| z\n")[0]) == 3


def test_dsjson_s_p_follows_the_order_of_a(read):
    [row], offers = read(EVENT)
    assert outcomes([row], offers) == [(Offer(3, {"a^id": "z"}), 1, 0.7)]
    assert {k: v for k, v in row.items() if "^" in k} == {"u^age": 3, "u^city": "Oslo"}
    unlabelled = {k: v for k, v in EVENT.items() if not k.startswith("_")}
    assert outcomes(*read(unlabelled))[0][1:] == (None, 0.7)
    assert outcomes(*read(unlabelled | {"_label_Action": 1, "_label_cost": 2}))[0][1:] == (-2, 0.2)
    assert read(EVENT | {"_label_Action": 3.0, "a": ["3", "1", "2"]})[0] == [row]
    assert read(EVENT | {"_skipLearn": True})[0][0]["reward"] is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1:0:0.5 | a\n0:1:0.5 | a\n", "line 2: the action '0' is not .* counting from 1"),
        ("1:0:0.5 | a\n1:0:0.", "line 2: it is cut off"),
        ("1:0:0.5 | a b\n1:0:0.5 | a", "line 2: it is cut off"),
        ("1:nan:0.5 | a\n", "the cost, 'nan', is not a finite number"),
        ("1:0 | a\n", "not action:cost:probability"),
        ("1:0:0.5 | a:1,5\n", "the value of 'a:1,5' is not a number"),
        ("1:0:0.5 2:1:0.5 | a\n", "a cost for more than one action"),
        ("shared | a\n0:0:0.5 | b\nshared | a\n| b\n", "an empty line must come before"),
        ("shared | a\n| b\n\n0:0:0.5 | c\n", "line 4: an empty line has cut this example"),
        (
            "".join(f"shared | a\n0:0:1 | b:{n}\n\n" for n in range(1001)),
            "limit of 1,000 different",
        ),
        ("1:0:0.5 | " + "a " * 1_000_001, "line 1: it is longer than the limit"),
        (EVENT | {"p": [0.2, 0.1, 0.7]}, "p, in a's order, gives 0.2"),
        (EVENT | {"_label_Action": 0, "_labelIndex": -1}, "0, is not among 1 to 3"),
        (EVENT | {"_labelIndex": 0}, "is not _labelIndex"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


PIECES = [*"|: \n='\t^_\0é", "\n\n", "shared", "1", "0.5", "-", "nan", "1e999", "a", "1:0:0.5 "]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["_multi", "a", ""]), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from(PIECES)).map("".join)
    | st.builds(
        lambda text, at, piece: text[:at] + piece + text[at + 1 :],
        st.sampled_from([SINGLE, MULTI]),
        st.integers(0, len(MULTI)),
        st.sampled_from(PIECES),
    )
    | st.dictionaries(st.sampled_from([*EVENT, "pdrop", "EventId"]), JSON, max_size=2).map(
        EVENT.__or__
    )
)
def test_any_input_is_read_or_refused_with_its_line(read, content):
    try:
        rows, offers = read(content)
    except UserError as error:
        assert ", line " in str(error)
        assert "\n" not in str(error)
    else:
        assert all(row["action"] in (None, *offers) for row in rows)


def _by_vowpal_wabbit(options, example):
    vowpalwabbit = pytest.importorskip("vowpalwabbit")
    workspace = vowpalwabbit.Workspace(f"{options} --noconstant --quiet")
    parsed = workspace.parse(example)
    lines = parsed if isinstance(parsed, list) else [parsed]
    labels = [line.get_label(vowpalwabbit.LabelType.CONTEXTUAL_BANDIT).costs for line in lines]
    played = [
        (place if lines[1:] else cost.action, -cost.cost, cost.probability)
        for place, costs in enumerate(labels)
        for cost in costs
        if cost.probability > 0
    ]
    return played, sorted(value for _, value in lines[0].iter_features())


@pytest.mark.parametrize(
    ("options", "content"),
    [
        *(("--cb 3", line) for line in SINGLE.splitlines()),
        *(("--cb_explore_adf", block) for block in MULTI.strip().split("\n\n")),
        ("--cb_explore_adf --dsjson", EVENT),
    ],
)
def test_vowpal_wabbit_reads_the_same(read, options, content):
    rows, offers = read(content)
    text = content if isinstance(content, str) else json.dumps(content)
    played, values = _by_vowpal_wabbit(options, text)
    ours = [(offer.number, *rest) for offer, *rest in outcomes(rows, offers)]
    assert [pytest.approx(each) for each in played] == ours
    features = [1 if isinstance(v, str) else v for name, v in rows[0].items() if "^" in name]
    assert sum(values) == pytest.approx(sum(features))
