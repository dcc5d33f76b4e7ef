"""The files that the stored bandit runs learn from and decide for."""

import csv
import datetime
import random
from pathlib import Path

ITEMS = [("hat", 10, "wool"), ("cap", 6, "cotton"), ("scarf", 14, "wool"), ("visor", 4, "plastic")]


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows):
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def contexts(count, seed):
    """Rows with a number that has gaps, a category and a date."""
    rng, first_day = random.Random(seed), datetime.date(2023, 1, 1)
    return [
        {
            "degrees": "" if rng.random() < 0.15 else str(rng.randint(-10, 30)),
            "sky": rng.choice(["sun", "rain", "snow"]),
            "day": str(first_day + datetime.timedelta(rng.randrange(365))),
        }
        for _ in range(count)
    ]


def with_candidates(rows):
    rng = random.Random(0)
    offers = (
        [{"id": f"item{n}", "discount": rng.random()} for n in rng.sample(range(300), 5)]
        for _ in rows
    )
    return [row | {"candidates": own} for row, own in zip(rows, offers, strict=True)]


def is_cold(row):
    return row["sky"] == "snow" or float(row["degrees"] or 20) < 8


def with_reward(row):
    best = ("scarf" if row["sky"] == "snow" else "hat") if is_cold(row) else "cap"
    return row | {"reward": 5 * (row["action"] == best)}


def write():
    """Writes the files into the working directory."""
    write_csv("contexts.csv", contexts(64, seed=0))
    write_csv("visitors.csv", contexts(160, seed=1))
    labelled = [row | {"wear": "coat" if is_cold(row) else "shirt"} for row in contexts(400, 2)]
    write_csv("weather.csv", labelled)
    write_csv("items.csv", [dict(zip(("action", "price", "cloth"), i, strict=True)) for i in ITEMS])
    rng = random.Random(3)  # The visor is never played, so its features alone decide its score.
    played = [row | {"action": rng.choice(ITEMS[:3])[0]} for row in contexts(300, seed=4)]
    write_csv("uniform.csv", [with_reward(row) | {"propensity": 1 / 3} for row in played])
