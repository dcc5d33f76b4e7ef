"""Bandits in the states that users leave them in. `make.py` stores them.

Each leaves `NAME.expected.json`, with what it decides and scores for `requests(NAME)`, and its
logs as `NAME.*.jsonl`, all of which it has learnt.
"""

import contextlib
import functools
import json
import random
import shutil
from pathlib import Path

import mixture_agents
from tests.stored import inputs

ARMS = [item[0] for item in inputs.ITEMS]
SHOP = {
    "id": [f"item{n}" + "-with-a-long-name" * (n % 7) for n in range(300)],
    "price": [n % 20 for n in range(300)],
    "brand": [f"brand {n % 6}" for n in range(300)],
}
_WORDS = ["warm", "light", "cheap", "gift", "wool", "Größe", "sale", "new"]


def visitors(count, seed):
    """Contexts with free text, and with addresses of which some recur."""
    rng = random.Random(seed)
    return [
        row
        | {
            "query": " ".join(rng.sample(_WORDS, 3)),
            "email": f"person{rng.randrange(rng.choice([12, 100_000]))}@example.com",
        }
        for row in inputs.contexts(count, seed)
    ]


def shoppers(count, seed):
    rng = random.Random(seed)
    offers = (
        [{"id": name, "discount": round(rng.random(), 2)} for name in rng.sample(SHOP["id"], 6)]
        for _ in range(count)
    )
    rows = inputs.contexts(count, seed)
    return [row | {"candidates": own} for row, own in zip(rows, offers, strict=True)]


def members(count, seed):
    """Contexts with a user's id, a set of tags and a vector."""
    rng = random.Random(seed)
    return [
        row
        | {
            "user": f"member{rng.randrange(60)}",
            "likes": [*rng.sample(_WORDS, rng.randrange(3)), f"tag{rng.randrange(600)}"],
            "taste": [round(rng.gauss(0, 1), 3) for _ in range(6)],
        }
        for row in inputs.contexts(count, seed)
    ]


def requests(name):
    if name == "live":
        return members(64, seed=99)
    return (shoppers if name in ("ranked", "converted", "shop") else visitors)(64, seed=99)


def clicked(row, rng):
    cheap = SHOP["price"][SHOP["id"].index(row["action"])] < 5
    return row | {"reward": int(rng.random() < (0.6 if cheap else 0.1) / row["position"])}


def make_default():
    """Knows rows by our ids, by ids of the user's own, and by their places in a file."""
    bandit = mixture_agents.Bandit(ARMS, seed=0)
    for day, kind in enumerate(["own", "foreign", "plain"]):
        rows = list(map(inputs.with_reward, bandit.decide(visitors(700, seed=day))))
        for number, row in enumerate(rows):
            if kind == "foreign":
                row["decision_id"] = f"order-{number}-" + "x" * (number % 150)
            elif kind == "plain":
                del row["decision_id"]
        learn(bandit, "default", kind, rows)
    finish(bandit, "default")


def make_live():
    """Has a unit, tags, a vector, an outlier, a retired arm, an erasure and rows that wait."""
    bandit = mixture_agents.Bandit([*ARMS, "fez"], seed=0, unit="user")
    learn_late(bandit, "live", members, bought, late_rows=40)
    bandit.set_arms(ARMS)
    bandit.forget("member0")
    singles = [bought(bandit.decide(row)) for row in members(4, seed=7)]
    singles[0]["reward"] = 1e6
    for row in singles:
        assert bandit.learn(row)["rows_learnt"] == 1
    write("live.singles.jsonl", singles)
    finish(bandit, "live")


def make_late():
    """Has had every reward late, so its sub-agents' forecasts wait to be judged."""
    bandit = mixture_agents.Bandit(ARMS, seed=0)
    learn_late(bandit, "late", visitors, inputs.with_reward, late_rows=400)
    finish(bandit, "late")


def make_ruled():
    """Has a holdout, a cap and a budget, and notes in `ruled.json` what has come of them."""
    costs = {name: price for name, price, _ in inputs.ITEMS}
    rules = {"control": "visor", "holdout": 0.2, "caps": {"hat": 0.3}, "costs": costs, "budget": 9}
    bandit = mixture_agents.Bandit(ARMS, seed=0, unit="user", **rules)
    learn_late(bandit, "ruled", members, bought, late_rows=40)
    bandit.save("ruled", export=False)
    Path("ruled.json").write_text(json.dumps(outcome_of_rules(bandit)))


def outcome_of_rules(bandit):
    found = {"rules": bandit.rules, "lift": bandit.lift()["value"]}
    return found | {"held_out": [row["holdout"] for row in bandit.decide(requests("live"))]}


def learn_late(bandit, name, contexts, rewarded, late_rows):
    """Each day's first rows have 0 until the next. The last day's are due, in `NAME_due.jsonl`."""
    days = []
    for day in range(4):
        rows = list(map(rewarded, bandit.decide(contexts(400, seed=day))))
        if day % 2:
            rows = [row | {"decision_id": f"order-{day}-{n}"} for n, row in enumerate(rows)]
        bandit.learn([row | {"reward": 0} for row in rows[:late_rows]] + rows[late_rows:])
        if days:
            assert bandit.learn(days[-1])["rows_corrected"]
        days.append(rows)
    write(f"{name}.days.jsonl", [row for rows in days[:-1] for row in rows])
    write(f"{name}_due.jsonl", days[-1][:late_rows])


def bought(row):
    """Each member has a favourite, which pays besides what suits the weather."""
    favourite = ARMS[int(row["user"].removeprefix("member")) % 4]
    return row | {"reward": inputs.with_reward(row)["reward"] + 8 * (row["action"] == favourite)}


def make_labelled():
    """The default mixture has played `weather.csv`, a labelled table, and has an export."""
    inputs.write()
    # Flags would store the file's absolute path.
    problem = ["RunProblem.data = 'weather.csv'", "RunProblem.label = 'wear'"]
    mixture_agents.train("labelled", gin_file="mixture.gin", gin_param=problem, steps=640)
    note_decisions(mixture_agents.load("labelled"), "labelled")


def make_young():
    """Has items with features, and so few rows that its encoding is provisional."""
    items = [dict(zip(("id", "price", "cloth"), item, strict=True)) for item in inputs.ITEMS]
    teach_and_finish(mixture_agents.Bandit(items, seed=0), "young", 200)


def make_stock():
    from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent

    sub_agents = [
        mixture_agents.PooledLinearBanditAgent,
        functools.partial(LinearUCBAgent, alpha=0.5),
    ]
    teach_and_finish(mixture_agents.Bandit(ARMS, seed=0, sub_agents=sub_agents), "stock", 1100)


def make_ranked():
    bandit, rng = mixture_agents.Bandit(SHOP, seed=0), random.Random(0)
    for day in range(2):
        shown = bandit.decide(shoppers(300, seed=day), top_k=3)
        learn(bandit, "ranked", day, [clicked(row, rng) for row in shown])
    finish(bandit, "ranked")


def make_service():
    """Killed with a version kept, rankings open, and decisions that no checkpoint has."""
    from tests.mixture_agents.serving.test_service import Server

    rng, rewards, waiting = random.Random(0), {}, []
    with contextlib.ExitStack() as stack:
        server = Server(stack, "--root_dir=service", "--candidates", "--port=0", "--save_every=1")
        for number, context in enumerate(shoppers(60, seed=0)):
            for shown in server.call("/v1/decide", context=context, top_k=2)["decisions"]:
                if number in (50, 55):
                    waiting.append(shown["decision_id"])
                    continue
                reward = rewards[shown["decision_id"]] = clicked(shown, rng)["reward"]
                server.call("/v1/reward", decision_id=shown["decision_id"], reward=reward)
            if number == 39:
                server.wait_for(lambda _: _saved_steps("service") == 80)
                kept = server.must("POST", "/v1/versions")["policy_version"]
    stored = {"rewards": rewards, "open": waiting, "version": kept}
    Path("service.json").write_text(json.dumps(stored))


def make():
    for each in (make_default, make_young, make_stock, make_ranked):
        each()
    for each in (make_live, make_late, make_ruled, make_labelled):
        each()
    drop_reports()
    make_service()


def drop_reports():
    for run in (marker.parent for marker in Path().glob("*/run.json")):
        shutil.rmtree(run / "tensorboard", ignore_errors=True)
        (run / "report.html").unlink()


def _saved_steps(name):
    return json.loads(Path(name, "summary.json").read_text())["environment_steps"]


def write(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def learn(bandit, name, part, rows):
    write(path := f"{name}.{part}.jsonl", rows)
    assert bandit.learn(path)["rows_learnt"] == len(rows)


def teach_and_finish(bandit, name, count):
    learn(bandit, name, "own", list(map(inputs.with_reward, bandit.decide(visitors(count, 0)))))
    finish(bandit, name)


def finish(bandit, name):
    bandit.save(name, export=False)
    note_decisions(bandit, name)


def note_decisions(bandit, name):
    expected = {
        "actions": [row["action"] for row in bandit.decide(requests(name), greedy=True)],
        "scores": bandit.scores(requests(name)),
    }
    Path(f"{name}.expected.json").write_text(json.dumps(expected))
