"""No identifier stands in a run's files, outside its checkpoints, or in what it logs."""

import base64
import contextlib
import csv
import json
import logging
import re
import struct
import subprocess
import sys
import uuid
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas
import pytest
import tensorflow as tf

import mixture_agents
from mixture_agents import Bandit, PooledLinearBanditAgent
from tests.stored import archives, make_bandits

ARMS, REGULARS = ["hat", "cap"], 6
KINDS = {
    "contact": lambda n: f"person{n}@example.com",
    "userId": lambda n: 1_300_000 + n,
    "number": lambda n: 4_155_000_000 + 7919 * n**2 % 999_983,
    "dial": lambda n: f"(415) 555-{n:04d}",
    "seen": lambda n: str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))),
    "who": lambda n: "zq" + "".join("bcdfghjklm"[int(digit)] for digit in f"{n:04d}"),
}


def visits(rows, seed, first_regular=0):
    """Half are by a few regulars, who change halfway, and of whom every other likes caps."""
    rng = np.random.default_rng(seed)
    regular = (
        first_regular + rng.integers(REGULARS, size=rows) + REGULARS * (np.arange(rows) > rows / 2)
    )
    people = np.where(rng.random(rows) < 0.5, regular, rng.integers(100, 5000, rows)).tolist()
    log = pandas.DataFrame({name: list(map(spell, people)) for name, spell in KINDS.items()})
    log["note"] = [f"reply to {KINDS['who'](n)} by {rng.integers(999)}" for n in people]
    log["unused"] = [f"once{seed}x{n}@example.com" for n in range(rows)]
    log["city"] = np.where(rng.random(rows) < 0.2 + 0.6 * np.arange(rows) / rows, "Bern", "Oslo")
    arm = rng.integers(2, size=rows)
    reward = (arm == np.array(people) % 2) * (np.array(people) < 100) + 0.3 * (
        log["city"] == "Bern"
    ) * arm
    return log.assign(action=np.array(ARMS)[arm], propensity=0.5, reward=reward)


def unpacked(data):
    """The bytes, and whatever they hold in base64 or zlib's format."""
    yield data
    for text in re.findall(rb"[A-Za-z0-9+/]{24,}={0,2}", data):
        with contextlib.suppress(ValueError):
            yield (plain := base64.b64decode(text))
            with contextlib.suppress(zlib.error):
                yield from unpacked(zlib.decompress(plain))


def public_bytes(folder):
    files = [p for p in Path(folder).rglob("*") if p.is_file() and "checkpoints" not in p.parts]
    assert {"run.json", "saved_model.pb", "report.html"} <= {path.name for path in files}
    return {str(p.relative_to(folder)): b" ".join(unpacked(p.read_bytes())) for p in files}


def leaks(log, places):
    """By place, a few of the log's identifiers that it has: as words, or as float64."""
    values = {value for name in [*KINDS, "unused"] if name in log for value in log[name].tolist()}
    words = {str(value).encode() for value in values}
    numbers = {struct.pack("<d", value) for value in values if isinstance(value, int)}
    found = {}
    for place, data in places.items():
        patterns = rb"[a-z0-9]+@example\.com", rb"(?<![\d.])\d{7,10}(?!\d)", rb"\(415\) 555-\d{4}"
        patterns += rb"[0-9a-f]{8}-[-0-9a-f]{27}", rb"zq[a-z]{4}"
        seen = words & {word for pattern in patterns for word in re.findall(pattern, data)}
        for top in {number[-2:] for number in numbers}:
            ends = (match.end() for match in re.finditer(re.escape(top), data))
            seen |= numbers & {data[end - 8 : end] for end in ends}
        found |= {place: sorted(seen)[:3]} if seen else {}
    return found


def shown(page):
    return re.sub(r"(<[^>]*>|\s)+", " ", re.sub(r"(?s)<svg.*?</svg>", "", page.read_text()))


def assert_lists_no_identifiers(page):
    names = "|".join([*KINDS, "note", "unused"])
    assert not re.findall(rf"(?:{names}) (?:is|up to|over) |The mean of (?:{names})", shown(page))


def served(run, contexts):
    signature = tf.saved_model.load(str(run / "policy")).signatures["serving_default"]
    specs = signature.structured_input_signature[1]
    inputs = {name: tf.constant(contexts[name].tolist(), s.dtype) for name, s in specs.items()}
    return [name.decode() for name in signature(**inputs)["action"].numpy()]


@pytest.mark.slow
def test_the_commands_write_and_log_no_identifier_and_still_know_the_regulars(tmp_path, capfd):
    run, days = tmp_path / "run", [visits(1100, 0), visits(2000, 1, 20), visits(1500, 2, 20)]
    everyone = pandas.concat(days)
    for number, day in enumerate(days):
        day.to_csv(tmp_path / f"{number}.csv", index=False)
    for number in range(2):
        mixture_agents.train(run, log=tmp_path / f"{number}.csv", resume=True)
        assert leaks(everyone, public_bytes(run)) == {}
        assert_lists_no_identifiers(run / "report.html")
    assert "Rows whose city is Bern" in shown(run / "report.html")
    said = capfd.readouterr().err
    assert "new values of 'contact'" in said
    command = [sys.executable, "-m", "mixture_agents.bin.evaluate", "--root_dir=run", "--log=2.csv"]
    done = subprocess.run([*command, "--report=v.html"], cwd=tmp_path, capture_output=True)
    assert json.loads(done.stdout)["verdict"]["worth_shipping"] == "policy"
    page = tmp_path / "v.html"
    told = {"train": said.encode(), "eval": done.stdout + done.stderr, "page": page.read_bytes()}
    assert leaks(everyone, told) == {}
    assert_lists_no_identifiers(page)
    with zipfile.ZipFile(max(run.glob("checkpoints/*/state.npz"))) as state:
        assert leaks(everyone, {name: state.read(name) for name in state.namelist()})
    contexts = days[2].drop(columns=["action", "propensity", "reward"])
    decided = mixture_agents.load(run).decide(contexts, greedy=True)["action"]
    assert served(run, contexts) == decided.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["userId", "number", "dial"])
def test_the_export_tells_the_regulars_by_one_column_alone(name, tmp_path):
    log = visits(1500, 0)[[name, "action", "propensity", "reward"]]
    bandit = Bandit(ARMS, seed=0, sub_agents=[PooledLinearBanditAgent])
    bandit.learn(log)
    bandit.save(tmp_path)
    assert leaks(log, public_bytes(tmp_path)) == {}
    assert_lists_no_identifiers(tmp_path / "report.html")
    regulars = pandas.DataFrame({name: [KINDS[name](n) for n in range(2 * REGULARS)]})
    assert served(tmp_path, regulars) == ARMS * REGULARS


@pytest.mark.slow
def test_a_candidates_identifiers_stay_out_of_the_export(tmp_path):
    sellers = [KINDS["contact"](n % 5) for n in range(200)]
    offers = [[{"id": "a", "seller": seller}, {"id": "b"}] for seller in sellers]
    bandit = Bandit(None, seed=0, sub_agents=[PooledLinearBanditAgent])
    bandit.learn(
        [row | {"reward": 1} for row in bandit.decide([{"candidates": o} for o in offers])]
    )
    bandit.save(tmp_path)
    assert leaks(pandas.DataFrame({"contact": sellers}), public_bytes(tmp_path)) == {}


def test_a_stream_of_rows_logs_no_identifier(caplog):
    bandit = Bandit(ARMS, seed=0, sub_agents=[PooledLinearBanditAgent])
    first, later = visits(1100, 0), visits(200, 1, 20)
    with caplog.at_level(logging.INFO):
        bandit.learn(first)
        for start in range(0, len(later), 40):
            bandit.learn(later[start : start + 40])
    assert all(f"new values of {name!r}" in caplog.text for name in KINDS)
    assert leaks(pandas.concat([first, later]), {"log": caplog.text.encode()}) == {}


@pytest.mark.parametrize("name", ["contact", "dial", "seen"])
def test_an_error_gives_the_row_of_an_identifier_and_not_its_value(name):
    bandit = Bandit(ARMS, seed=0, sub_agents=[PooledLinearBanditAgent])
    bandit.learn([{"age": n, "action": "hat", "propensity": 0.5, "reward": 1} for n in range(40)])
    with pytest.raises(ValueError, match=r"'age', row 2: '<hidden>' is not a"):
        bandit.decide([{"age": 3}, {"age": KINDS[name](7)}])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "how"), [("default", "save"), ("young", "resume"), ("stock", "save")]
)
def test_an_older_run_is_cleaned_when_it_is_next_written_and_decides_as_it_did(name, how, tmp_path):
    run = archives.unpack(3, name, tmp_path)

    def places_with_addresses():
        return {place for place, data in public_bytes(run).items() if b"@example.com" in data}

    assert {"run.json", "policy/assets.extra/facts.json"} <= places_with_addresses()
    if how == "save":
        mixture_agents.load(run).save(run)
    else:
        mixture_agents.train(run, resume=True)
    assert places_with_addresses() == set()
    expected = json.loads(Path(f"{run}.expected.json").read_text())["actions"]
    requests = make_bandits.requests(name)
    decided = mixture_agents.load(run).decide(requests, greedy=True)
    assert [row["action"] for row in decided] == expected
    if name == "default":
        (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in requests))
        flags = f"--root_dir={name}", "--data=in.jsonl", "--output=out.csv", "--greedy"
        command = [sys.executable, "-m", "mixture_agents.bin.predict", *flags]
        subprocess.run(command, cwd=tmp_path, check=True)
        with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
            assert [row["action"].lstrip("'") for row in csv.DictReader(file)] == expected


@pytest.mark.slow
def test_vowpal_wabbit_s_bare_words_stay_out_of_the_export_and_the_log(tmp_path, caplog):
    people = [KINDS[name](n) for name in ("contact", "userId", "seen") for n in range(2)]
    lines = [
        f"{arm}:{-(arm == 1 + n % 2)}:0.5 |u {who}\n"
        for n, who in enumerate(people)
        for arm in (1, 2)
    ]
    (tmp_path / "log.vw").write_text("".join(lines * 20))
    bandit = Bandit([1, 2], seed=0, sub_agents=[PooledLinearBanditAgent])
    with caplog.at_level(logging.INFO):
        bandit.learn(tmp_path / "log.vw")
    bandit.save(tmp_path / "run")
    places = public_bytes(tmp_path / "run") | {"log": caplog.text.encode()}
    assert leaks(pandas.DataFrame({"contact": people}), places) == {}
    tags = pandas.DataFrame({"arg__features": list(map(str, people))})
    assert served(tmp_path / "run", tags) == ["1", "2"] * 3
