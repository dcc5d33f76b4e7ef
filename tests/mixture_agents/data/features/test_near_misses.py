import pytest

from mixture_agents.data.features import near_misses
from mixture_agents.data.table_format import TableFormat
from mixture_agents.data.tables.labelled import classes_of, read_table
from multi_component.errors import UserError
from tests.mixture_agents.data.features.test_encoding import fit, table


@pytest.fixture
def read(tmp_path):
    def read(header, rows, **options):
        (tmp_path / "t.csv").write_text("\n".join([header, *rows]), "utf-8")
        return read_table(tmp_path / "t.csv", "label", TableFormat(**options))

    return read


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("NA", "missing=['NA']"),
        ("NULL", "missing=['NULL']"),
        ("#N/A", "missing=['#N/A']"),
        ("Total:", "if they sum up the rest"),
        ("Offer", "is its column's name"),
        ("free gift.", "is almost 'free gift'"),
        ("\uff46\uff52\uff45\uff45\u3000gift", "is almost 'free gift'"),
        ("free  gift\u200b", "is almost 'free gift'"),
    ],
)
def test_a_doubtful_arm_gets_a_warning(name, message):
    for new, known in [([name, "free gift"], []), ([name], ["free gift"])]:
        [line] = near_misses.of_arms("log.csv", "arm", "offer", new, known)
        assert line.startswith(f"Warning: log.csv: the arm {name!r} ")
        assert message in line


def test_arms_that_are_only_similar_get_none():
    names = ["A", "A+", "A-", "a", "C", "C++", "5", ".5", "-5", "1.5", "15", "Nan's"]
    assert near_misses.of_arms("log.csv", "arm", "offer", names) == []


def test_a_column_without_features_gets_its_true_reason():
    columns = {
        "id": [f"u{n}" for n in range(40)],
        "one": [1] * 40,
        "void": [None] * 40,
        "weight": [f"{n} kg" for n in range(40)],
        "term": ["36 months", "60 months"] * 20,
        "size": ["5 ml", "9 ml"] * 20,
        "day": list(range(45_300, 45_340)),
        "fine": list(range(40)),
    }
    form = TableFormat(categories=["size"])
    lines = near_misses.of_columns(table(**columns), fit(**columns), form)
    assert list(lines) == ["id", "one", "void", "weight", "term", "day"]
    reasons = ["40 different values", "the same value", "empty", "'0 kg' is not a", "as categories"]
    reasons += ["like a spreadsheet's dates"]
    assert all(reason in line for reason, line in zip(reasons, lines.values(), strict=True))


def test_an_unnamed_column_is_named_unless_it_is_empty(read):
    first, second = read(",Unnamed: 0,x,label,", ["0,0,1,a,", "1,1,2,b,"]).warnings
    assert "column 1 is not used, since it has no name" in first
    assert "column 2 is not used, since 'Unnamed: 0' is pandas' name for an index" in second


@pytest.mark.parametrize("amount", ["${}", "{} kg", "¥{}", "{} USD", "CHF {}", "{}.5km/h", "{}°C"])
def test_amounts_with_a_unit_are_refused_alike(read, amount):
    rows = [amount.format(50 + n) + ",a" for n in range(40)]
    with pytest.raises(
        UserError, match=r"'x', row 1: .* is not a number. Save the column as plain"
    ):
        read("x,label", rows)
    assert read("x,label", rows, categories=["x"]).contexts.columns[0].kind == "category"


@pytest.mark.parametrize("text", ["{} High Street", "SKU {}", "u{}", "{0}f{0}"])
def test_ids_and_addresses_are_no_amounts(read, text):
    rows = [text.format(50 + n) + ",a" for n in range(40)]
    assert read("x,label", rows).contexts.columns[0].kind == "category"


def test_spellings_of_one_label_count_once_towards_the_limit(read):
    rows = [f"1,{n}{point}" for n in range(1000) for point in ("", ".0")]
    assert len(classes_of(read("x,label", rows).labels, TableFormat())) == 1000


@pytest.mark.parametrize("spelling", ["HAT", "hat.", " hat "])
def test_an_arm_with_almost_another_s_features_gets_a_warning(spelling):
    features = {"new": {"id": spelling, "n": 1}, "1": {"n": 1, "id": "hat"}, "2": {"id": "hat"}}
    [line] = near_misses.of_descriptions("log.vw", features, ["new", "2"])
    assert "the arm 'new' has almost the features of '1'" in line
    assert near_misses.of_descriptions("log.vw", features, ["2"]) == []
