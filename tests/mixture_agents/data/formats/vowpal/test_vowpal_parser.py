"""Writes seeded logs, and compares what we read in them with what Vowpal Wabbit does.

Vowpal Wabbit keeps only hashes, so our features are spelt as its text again, for it to hash.
"""

import collections
import json
import random
import re

import pytest
import vowpalwabbit

from mixture_agents.data.formats import table_file
from mixture_agents.data.table_format import TableFormat
from tests.mixture_agents.data.conftest import rows_of

EXAMPLES, SEEDS = 40, range(4)
VALUES = ["1", "0", "2", "-3", "0.5", ".25", "+4", "1e1", "8."]
WORDS = ["tea", "jam", "Oslo", "naïve", "a\u00a0b", "x-1", "7up"]
NO_COST = 3e38


@pytest.fixture(scope="module")
def parse():
    """Each line's features by hash, and its labels."""
    workspaces = {}

    def parse(options, example):
        if options not in workspaces:
            plain = "--noconstant --quiet --sparse_weights -b 32"
            workspaces[options] = vowpalwabbit.Workspace(f"{options} {plain}")
        parsed = workspaces[options].parse(example)
        lines = parsed if isinstance(parsed, list) else [parsed]
        kind = vowpalwabbit.LabelType.CONTEXTUAL_BANDIT
        return [(summed(line.iter_features()), line.get_label(kind).costs) for line in lines]

    yield parse
    for workspace in workspaces.values():
        workspace.finish()


def summed(features):
    totals = collections.Counter()
    for index, value in features:
        totals[index % 2**32] += value
    return {index: round(total, 4) for index, total in totals.items() if round(total, 4)}


def as_text(features, is_json):
    """Our features, by path, as a line of Vowpal Wabbit's text."""
    parts = []
    for key, value in features.items():
        path = key.removesuffix(":text")
        *_, space, name = path.split("^")
        scale = features.get(f"{path}_weight") or 1
        if name.endswith("_weight") or name == "twin" or value is None:
            continue
        if isinstance(value, float):
            parts.append(f"|{space} {re.sub(rf'^{space}_([0-9]+)$', lambda m: m[1], name)}:{value}")
            continue
        for each in value if isinstance(value, list) else value.split("|"):
            if name == "_text" or is_json:
                parts.append(f"|{space} {name.removeprefix('_text')}{each.replace(' ', '_')}")
            elif name == "chained":
                parts.append(f"|{space} {name}:{each}")
            elif not features.get(f"{path}={each}"):  # Or else that number holds its weight.
                parts.append(f"|{space} {name}={each}:{scale}")
    return " ".join(parts) or "|"


def read(path, content):
    """Each row's context by path, its other cells by name, and the offers."""
    path.write_text(content, encoding="utf-8")
    cells = table_file.load(path, [], TableFormat())
    paths = [p + ":text" * (i in cells.categories and "^" in p) for i, p in enumerate(cells.paths)]
    rows = [dict(zip(paths, row, strict=True)) for row in rows_of(cells, True)]
    return [({k: v for k, v in r.items() if "^" in k}, r) for r in rows], cells.offers


def text_namespaces(rng):
    def feature():
        word, value = rng.choice(WORDS), rng.choice(VALUES)
        return rng.choice(
            [
                f"n{rng.randrange(3)}:{value}",
                f"n{rng.randrange(3)}",
                f":{value}",
                f"c{rng.randrange(2)}={word}",
                f"c0={word}:{rng.choice('01')}",
                f"topic={word}:{value}",
                f"chained:{rng.choice(WORDS[:5])}",
                f"c1:{value}",
                word,
            ]
        )

    spaces = rng.choices(["", "user", "car", "user:2", "car:0.5"], k=rng.randint(1, 3))
    return [(space, [feature() for _ in range(rng.randrange(5))]) for space in spaces]


def spell(rng, namespaces):
    """In any order that means the same, with any spacing, and now and then with a zero."""
    parts = []
    for space, features in rng.sample(namespaces, len(namespaces)):
        words = [feature for feature in features if feature[0] == ":"]
        for named in [*(f for f in features if f[0] != ":"), *["zero:0"] * (rng.random() < 0.2)]:
            words.insert(rng.randint(0, len(words)), named)
        parts.append(f"|{space}" + "".join(rng.choice([" ", "  ", "\t"]) + word for word in words))
    return " ".join(parts)


def cost_and_probability(rng):
    return f"{rng.choice(VALUES)}:{rng.choice(['0.5', '.25', '1', '75e-2'])}"


def single_line(rng, rewarded):
    actions = [str(action) for action in rng.sample(range(1, 6), rng.choice([1, 1, 2, 3]))]
    if rng.random() < rewarded:
        played = rng.randrange(len(actions))
        costs = [rng.choice(["", ":2"]) for _ in actions]
        costs[played] = f":{cost_and_probability(rng)}"
        actions = [action + cost for action, cost in zip(actions, costs, strict=True)]
    elif rng.random() < 0.8:
        actions = []
    tag = rng.choice(["", "", "'tag ", "'tag", "e17"])
    return "".join(f"{a} " for a in actions) + tag + spell(rng, text_namespaces(rng))


def multi_line(rng, rewarded, arms, is_shared):
    lines = [spell(rng, arm) for arm in rng.sample(arms, rng.randint(2, 4))]
    if rng.random() < rewarded:
        place = rng.randrange(len(lines))
        lines[place] = f"{rng.choice([0, place + 1])}:{cost_and_probability(rng)} {lines[place]}"
    return "\n".join([f"shared {spell(rng, text_namespaces(rng))}"] * is_shared + lines)


def json_pairs(rng, depth=0):
    def inner():
        return Pairs(json_pairs(rng, depth + 1))

    word, number = rng.choice(WORDS), float(rng.choice(VALUES))
    makers = [
        lambda: (f"n{rng.randrange(3)}", rng.choice([number, int(number), None])),
        lambda: (f"c{rng.randrange(2)}", rng.choice([word, f"{word} tea", number])),
        lambda: (rng.choice(["sale", "n0"]), rng.random() < 0.5),
        lambda: ("_text", " ".join(rng.choices(WORDS, k=rng.randint(1, 3)))),
        lambda: ("_note", word),
        lambda: ("vector", rng.choices([number, 0, 3, None], k=3)),
        lambda: (["user", "device"][depth], inner()),
        lambda: (["seen", "parts"][depth], [inner(), inner()]),
    ]
    return [rng.choice(makers[: 6 if depth == 2 else 8])() for _ in range(rng.randint(1, 4))]


class Pairs(list):
    """A JSON object, whose keys may repeat."""


def dump(rng, value):
    if isinstance(value, Pairs):
        pairs = rng.sample(value, len(value))
        return "{" + ",".join(f'"{key}":{dump(rng, item)}' for key, item in pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(dump(rng, item) for item in value) + "]"
    return json.dumps(value, ensure_ascii=False)


def event(rng, rewarded, arms):
    listed = [Pairs([*arm, *[("off", False)] * rng.randrange(2)]) for arm in rng.sample(arms, 3)]
    ranked, label = rng.sample([1, 2, 3], 3), {}
    if rng.random() < rewarded:
        label = {
            rng.choice(["_label_cost", "_label_Cost"]): float(rng.choice(VALUES)),
            rng.choice(["_label_probability", "_label_Probability"]): 0.5,
            "_label_Action": rng.choice([0, ranked[0]]),
            rng.choice(["_labelIndex", "_labelindex"]): ranked[0] - 1,
        }
    context = dump(rng, Pairs([*json_pairs(rng), ("_multi", listed)]))
    start = json.dumps(label | {"a": ranked, "p": [0.5, 0.25, 0.25]}, separators=(",", ":"))
    return f'{start[:-1]},"c":{context}}}'


def played(costs):
    """The action, cost and probability. Vowpal Wabbit's decimals may be off in the last bit."""
    labels = ((c.action, round(c.cost, 4), round(c.probability, 4)) for c in costs)
    return [label for label in labels if label[1] < NO_COST and label[2] > 0]


def outcome(row):
    return [] if row["reward"] is None else [(row["action"], -row["reward"], row["propensity"])]


@pytest.mark.parametrize("rewarded", [0, 0.03, 0.9])
@pytest.mark.parametrize("seed", SEEDS)
def test_single_line_examples(parse, tmp_path, seed, rewarded):
    rng = random.Random(seed)
    examples = [single_line(rng, rewarded) for _ in range(EXAMPLES)]
    rows, offers = read(tmp_path / "log.txt", "\n".join(examples) + "\n")
    key = {offer.number: key for key, offer in offers.items()}
    for example, (context, row) in zip(examples, rows, strict=True):
        [(features, costs)] = parse("--cb 5", example)
        assert parse("--cb 5", as_text(context, False))[0][0] == features, example
        assert outcome(row) == [(key[action], *rest) for action, *rest in played(costs)]
        allowed = [key[cost.action] for cost in costs] if costs[1:] or not played(costs) else []
        assert (row.get("available_actions") or "") == "|".join(allowed), example


def check_multi_line(parse, parsed, rows, offers, is_json):
    """An arm is the same for us exactly when its features are the same for Vowpal Wabbit."""
    keys = {}
    for ((shared, _), *arms), (context, row) in zip(parsed, rows, strict=True):
        assert parse("--cb 5", as_text(context, is_json))[0][0] == shared, context
        listed = list(zip(row["available_actions"].split("|"), arms, strict=True))
        seen = collections.Counter()
        for key, (features, _) in listed:
            assert parse("--cb 5", as_text_of_arm(offers[key], is_json))[0][0] == features
            seen[bag := frozenset(features.items())] += 1
            assert keys.setdefault((bag, seen[bag]), key) == key
        labels = [(key, *rest) for key, (_, costs) in listed for _, *rest in played(costs)]
        assert outcome(row) == labels
    assert len(keys) == len(offers)


def as_text_of_arm(offer, is_json):
    """From its identity for text, whose weights an arm's categories do not keep."""
    if is_json:
        return as_text(offer.features, is_json)
    weights = dict(json.loads(offer.identity))
    chained = {path: int(weights.pop(path)) for path in list(weights) if "^chained=" in path}
    repeats = [p.replace("^", " ").replace("=", ":") for p, n in chained.items() for _ in range(n)]
    return " |".join([as_text(weights, is_json), *repeats])


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("rewarded", [0, 0.03, 0.9])
@pytest.mark.parametrize("seed", SEEDS[:2])
def test_multi_line_examples(parse, tmp_path, seed, rewarded, is_shared):
    rng = random.Random(seed)
    arms = [[("arm", [f"id={n}"]), *text_namespaces(rng)] for n in range(6)]
    examples = [multi_line(rng, rewarded, arms, is_shared) for _ in range(EXAMPLES)]
    rows, offers = read(tmp_path / "log.txt", "\n\n".join(examples) + "\n")
    parsed = [[({}, [])] * (not is_shared) + parse("--cb_adf", e) for e in examples]
    check_multi_line(parse, parsed, rows, offers, is_json=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_dsjson(parse, tmp_path, seed):
    rng = random.Random(seed)
    arms = [json_pairs(rng) for _ in range(8)]
    events = [event(rng, 0.7, arms) for _ in range(EXAMPLES)]
    rows, offers = read(tmp_path / "log.txt", "\n".join(events) + "\n")
    parsed = [parse("--cb_adf --dsjson", each) for each in events]
    check_multi_line(parse, parsed, rows, offers, is_json=True)
