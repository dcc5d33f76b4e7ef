"""Late rewards, arms, versions, erasure and named bandits, through HTTP and across restarts."""

import datetime
import io
import os
import re
import zipfile

import pytest

import mixture_agents
from mixture_agents.bandits import bandit as bandits
from mixture_agents.serving import archive, saving, store, supervisor
from mixture_agents.serving.archive import Version
from tests.mixture_agents.serving.cluster import Cluster
from tests.mixture_agents.serving.running import ARMS, Running, learnt_of

NEEDS = [{"need": need} for need in ARMS * 50]


def ids_of(decisions):
    return [decision["decision_id"] for decision in decisions]


def played(server, at="/v1", context=None):
    return {decision["action"] for decision in server.decide([context or {}] * 200, at)}


def logged(server):
    return server.logged(server.settings.root_dir.parent / "log.jsonl")


@pytest.fixture
def run(tmp_path, either_store):
    return tmp_path / "run"


only_on_files = pytest.mark.parametrize("either_store", ["sqlite"], indirect=True)


def test_a_decision_is_learnt_at_once_and_corrected_by_each_reward(run):
    with Running(run) as server:
        first, second, _ = ids_of(server.decide(NEEDS[:3]))
        total = sum(server.visits(16).values())
        assert server.wait_until_learnt()["rows_learnt"] == 19
        for reward, event, expected in [
            (1, None, 1),
            (4, "order", 5),
            (4, "order", 5),
            (2, None, 6),
        ]:
            answer = server.call("/v1/reward", decision_id=first, reward=reward, event_id=event)
            assert answer["reward"] == expected
            server.wait_until_learnt()
        server.reward({second: 3}, event_id="order")
    assert learnt_of(run) == (19, total + 9)
    with Running(run) as server:
        assert server.reward({second: -3}, event_id="refund")[0]["reward"] == 0
        status = server.wait_until_learnt()
    assert learnt_of(run) == (19, total + 6)
    assert (status["rows_learnt"], status["rows_corrected"]) == (19, 5)


def test_late_rewards_teach_the_policy(run):
    with Running(run) as server:
        decisions = server.decide(NEEDS * 3)
        server.wait_until_learnt()
        pairs = zip(decisions, NEEDS * 3, strict=True)
        server.reward({own["decision_id"]: 1 for own, c in pairs if own["action"] == c["need"]})
        server.wait_until_learnt()
        assert sum(server.visits(200).values()) > 140  # It is 100 by chance.


def test_a_batch_of_contexts_is_all_or_nothing_and_each_reward_has_its_own_answer(run):
    with Running(run) as server:
        answer = server.call("/v1/decide", contexts=[{}, {"available_actions": ["fez"]}])
        assert (server.status_code, answer["error"][:12]) == (400, "contexts[1]:")
        contexts = [{"available_actions": [arm]} for arm in ARMS * 20]
        assert [own["action"] for own in server.decide(contexts)] == ARMS * 20
        [ranking] = server.call("/v1/decide", contexts=[{}], top_k=2)["decisions"]
        assert [own["position"] for own in ranking] == [1, 2]
        known, unknown = server.reward({ranking[0]["decision_id"]: 2, "other": 1})
        assert (known["reward"], unknown["status"]) == (2, 404)
        assert server.call("/v1/status")["decisions"] == 42


def test_the_time_is_in_the_log_and_the_report_and_is_no_feature(run, caplog):
    with Running(run) as server:
        server.visits(100)
    rows, now = logged(server), datetime.datetime.now(datetime.UTC)
    assert 0 <= (now - datetime.datetime.fromisoformat(rows[0]["mixture_time"])).seconds < 600
    (fresh := mixture_agents.Bandit(ARMS)).learn(run.parent / "log.jsonl")
    for bandit in (mixture_agents.load(run), fresh):
        learner = bandits.learner_of(bandit)
        assert learner.record.history.date_column == "mixture_time"
        assert {feature.column for feature in learner.features.encoding.features} == {"need"}
        assert bandit.decide({"need": "cap"}, greedy=True)["action"] == "cap"
    assert "mixture_time" not in caplog.text


def test_a_full_store_goes_on_deciding(run, caplog):
    with Running(run, max_disk_mb=0.2) as server:
        for _ in range(12):
            server.teach([{"text": "x" * 1000}] * 30, lambda _: "hat")
        server.wait_for(lambda status: status["windows_closed_early"] > 100)
        assert server.wait_until_learnt()["rows_learnt"] == 360
    assert re.search(r"closed early. They need about --max_disk_mb=\d+", caplog.text)


def test_arms_change_at_once_and_for_good_and_a_retired_one_takes_its_reward(run):
    with Running(run) as server:
        [late] = ids_of(server.decide([{"available_actions": ["hat"]}]))
        assert server.must("PUT", "/v1/arms", arms=["cap", "fez"])["arms"] == ["cap", "fez"]
        assert (played(server), server.saved().arms) == ({"cap", "fez"}, ["cap", "fez"])
        server.reward({late: 1})
        for arms in (["cap"], ["cap", "cap"], "items.csv", [["cap"], "fez"], {"id": "cap"}):
            server.send("PUT", "/v1/arms", {"arms": arms})
            assert server.status_code == 400, arms
    assert learnt_of(run) == (201, 1)
    with Running(run) as server:
        assert server.call("/v1/arms")["arms"] == ["cap", "fez"]


def test_a_rollback_undoes_bad_rewards_and_keeps_their_rows_in_the_log(run):
    with Running(run) as server:
        good = server.visits(300)
        server.wait_until_learnt()
        kept = server.must("POST", "/v1/versions")["policy_version"]
        bad = server.teach(NEEDS * 4, lambda context: ARMS[context["need"] == "hat"])
        server.reward({min(good): 7})
        assert server.wait_until_learnt()["policy_version"] != kept
        answer = server.must("POST", "/v1/rollback", policy_version=kept)
        dropped = {"rows_dropped": 400, "corrections_dropped": 1}
        assert answer == {"policy_version": kept, "pinned": False, **dropped}
    with Running(run) as server:
        assert server.call("/v1/decide", context=NEEDS[0])["policy_version"] == kept
        server.reward({min(bad): 5, max(good): 3})
        later = server.visits(100)
        status = server.wait_until_learnt()
        assert (status["rows_dropped"], status["corrections_dropped"]) == (400, 2)
        server.call("/v1/rollback", policy_version="../../..")
        assert server.status_code == 404
    assert sum(later.values()) > 70
    assert learnt_of(run) == (401, sum((good | later | {max(good): 3}).values()))
    assert len(logged(server)) == 801


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (ARMS, ["cap", "fez"]),
        ([1, 2], [2, 3]),
        ([{"id": a, "price": 1} for a in ARMS], [{"id": a, "price": len(a)} for a in ("cap", "b")]),
        ([f"item{n}" for n in range(300)], {"id": ["item1", "new"], "colour": ["red", None]}),
    ],
    ids=["names", "numbers", "items", "catalogue"],
)
def test_a_rollback_keeps_the_present_arms(run, before, after):
    with Running(run, before) as server:
        server.teach([{}] * 20, lambda _: "hat")
        server.wait_until_learnt()
        kept = server.must("POST", "/v1/versions")["policy_version"]
        arms = server.must("PUT", "/v1/arms", arms=after)["arms"]
        present = bandits.learner_of(server.saved()).arms
        server.must("POST", "/v1/rollback", policy_version=kept)
        assert server.call("/v1/arms")["arms"] == arms
        assert played(server) <= set(arms)
    assert bandits.learner_of(mixture_agents.load(run)).arms.digest == present.digest


def test_a_pin_holds_across_a_restart_until_it_is_released(run):
    with Running(run) as server:
        kept = server.must("POST", "/v1/versions")["policy_version"]
        server.must("POST", "/v1/rollback", policy_version=kept, pin=True)
        server.visits(20)
        assert server.wait_until_learnt()["policy_version"] == kept
    with Running(run) as server:
        assert server.call("/v1/decide", context={})["policy_version"] == kept
        assert [own["pinned"] for own in server.call("/v1/versions")["versions"]] == [True]
        pinned = server.must("PUT", "/v1/arms", arms=["cap", "fez"])["policy_version"]
        assert pinned.startswith("v0-")
        server.wait_for(lambda status: status["rows_learnt"] == 21)
        assert server.must("POST", "/v1/rollback", pin=False)["policy_version"].startswith("v21-")
        assert not server.call("/v1/status")["pinned"]


@only_on_files
def test_an_order_that_cannot_be_written_changes_nothing(run, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    with Running(run) as server:
        kept = server.must("POST", "/v1/versions")["policy_version"]
        rewards = server.visits(20)
        before = server.wait_until_learnt()
        with monkeypatch.context() as patch:
            patch.setattr(saving.runs.state, "write", full)
            assert "is full" in server.call("/v1/rollback", policy_version=kept)["error"]
            assert "No space" in server.send("PUT", "/v1/arms", {"arms": [1, 2]})["error"]
            assert (server.status_code, server.call("/v1/status")) == (503, before)
    assert learnt_of(run) == (20, sum(rewards.values()))


def test_versions_thin_out_with_age():
    kept, now = [], 600 * 6 * 24 * 60
    for time in range(0, now, 600):
        listed = [Version(f"v{time}", time, 0, on_demand=time == 6000), *kept]
        kept = sorted(archive.thinned(listed, 600), key=lambda version: -version.time)
    hours = [(now - version.time) / 3600 for version in kept if not version.on_demand]
    assert [sum(age <= most for age in hours) for most in (1, 24, 24 * 7, 24 * 28)] == [
        6,
        29,
        35,
        38,
    ]
    assert (len(hours), kept[-1].policy_version) == (38, "v6000")


def test_versions_are_kept_on_a_schedule_and_within_their_room(run):
    with Running(run, version_every=0.01) as server:
        server.visits(10)
        server.wait_for(lambda _: len(server.call("/v1/versions")["versions"]) > 1)
        newest, *_, oldest = server.call("/v1/versions")["versions"]
        assert (newest["rows"], newest["on_demand"], oldest["rows"]) == (10, False, 0)
        server.must("POST", "/v1/rollback", policy_version=oldest["policy_version"], pin=True)
    with Running(run, version_every=0.01, max_versions_mb=0.001) as server:
        server.visits(20)
        server.wait_for(lambda _: server.call("/v1/versions")["versions"][0]["rows"] == 20)
    with Running(run) as server:
        assert [own["rows"] for own in server.call("/v1/versions")["versions"]] == [20, 0]


def everything_of(server):
    """Every byte of its files or rows, unzipped, and without the zeros of wide characters."""
    if url := server.settings.database:
        tables = Cluster.execute(
            url, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        )
        rows = (row for (name,) in tables for row in Cluster.execute(url, f"SELECT * FROM {name}"))
        parts = [
            cell if type(cell) is bytes else str(cell).encode() for row in rows for cell in row
        ]
    else:
        parts = [p.read_bytes() for p in server.settings.root_dir.rglob("*") if p.is_file()]
    for part in [part for part in parts if part.startswith(b"PK\3\4")]:
        with zipfile.ZipFile(io.BytesIO(part)) as zipped:
            parts += map(zipped.read, zipped.namelist())
    return b"".join(parts).replace(b"\0", b"")


@pytest.mark.parametrize("is_named_late", [False, True])
def test_an_erased_unit_is_nowhere_in_the_run(run, is_named_late):
    contexts = [{"User": name, "need": "hat"} for name in ("kim/7@shop", "lee-8@shop") * 30]
    with Running(run, unit=None if is_named_late else "user") as server:
        rewards = server.teach(contexts, lambda _: "hat")
        server.wait_until_learnt()
        kept = server.must("POST", "/v1/versions")["policy_version"]
        if is_named_late:
            assert "--unit" in server.send("DELETE", "/v1/units/kim")["error"]
    with Running(run, unit="user") as server:
        server.decide(contexts[:2])
        assert b"kim/7@shop" in everything_of(server)
        for damaged in run.glob("serving/versions/v0-*/checkpoints/*/state.npz"):
            os.truncate(damaged, 10)
        assert server.must("DELETE", "/v1/units/kim%2F7@shop")["rows_erased"] == 31
        stored = everything_of(server)
        assert not any(run.glob("serving/versions/v0-*"))
        assert (b"kim/7" in stored, b"lee-8@shop" in stored) == (False, True)
        assert server.must("DELETE", "/v1/units/kim%2F7@shop")["rows_erased"] == 0
        assert server.reward({next(iter(rewards)): 5})[0]["status"] == 404
        status = server.wait_until_learnt()
        assert status["rows_learnt"] + status["rows_not_learnt"] == 62
        server.must("POST", "/v1/rollback", policy_version=kept)
    assert b"kim/7" not in everything_of(server)
    assert {row["User"] for row in logged(server)} == {"lee-8@shop"}


def test_named_bandits_are_apart_and_limited_and_one_that_fails_touches_no_other(run, monkeypatch):
    monkeypatch.setattr(supervisor, "RETRY_SECONDS", 0.05)
    mail, web = "/v1/bandits/mail", "/v1/bandits/web"
    with Running(run, max_bandits=2) as server:
        assert ("PUT" in server.call(f"{mail}/status")["error"], server.status_code) == (True, 404)
        for name, arms in [("mail", ["only"]), (".hidden", ARMS), ("a%2F..", ARMS)]:
            server.send("PUT", f"/v1/bandits/{name}/arms", {"arms": arms})
            assert (server.status_code, (run / "bandits").exists()) == (400, False)
        server.must("PUT", f"{mail}/arms", arms=["short", "long"], unit="user")
        server.must("PUT", f"{web}/arms", arms=ARMS)
        assert (
            "--max_bandits" in server.send("PUT", "/v1/bandits/app/arms", {"arms": ARMS})["error"]
        )
        rewards = server.visits(10, web)
        assert played(server, mail, {"user": 7}) == {"short", "long"}
        assert server.must("DELETE", f"{mail}/units/7")["rows_erased"] == 200
        assert server.reward(rewards, mail)[0]["status"] == 404
        counts = [server.call(f"{at}/status")["decisions"] for at in ("/v1", mail, web)]
        assert counts == [0, 200, 10]
        assert 'mixture_decisions_total{bandit="web"} 10.0' in server.call("/metrics")
    assert learnt_of(run / "bandits" / "web") == (10, sum(rewards.values()))
    for path in run.glob("bandits/mail/checkpoints/*/state.npz"):
        os.truncate(path, 10)
    if url := server.settings.database:
        Cluster.execute(url, "TRUNCATE mixture_2_policy; UPDATE mixture_2_learners SET state = 'x'")
    with Running(None if url else run) as server:
        assert ("damaged" in server.call(f"{mail}/status")["error"], server.status_code) == (
            True,
            503,
        )
        assert [len(own["faults"]) for own in server.call("/v1/bandits")["bandits"]] == [1, 0]
        assert 'mixture_fault{bandit="mail",part="opening"} 1.0' in server.call("/metrics")
        server.visits(10, web)
        assert server.wait_until_learnt(web)["rows_learnt"] == 20
        assert server.call("/readyz") == server.call(f"{web}/readyz") == {"status": "ready"}


@only_on_files
@pytest.mark.parametrize("flag", ["resume", "force"])
def test_training_beside_a_service_is_refused_with_the_route_to_use(run, flag, tmp_path):
    (tmp_path / "items.csv").write_text("id\nhat\nfez\n")
    with Running(run), pytest.raises(ValueError, match="PUT /v1/arms"):
        mixture_agents.train(run, items=tmp_path / "items.csv", **{flag: True})
    assert mixture_agents.load(run).arms == ARMS


def test_a_batch_waits_for_a_trainer_that_is_behind_and_a_single_decision_does_not(
    run, monkeypatch
):
    asked = []
    with Running(run) as server:
        server.wait_for(lambda status: status["has_learner"])  # With none, no batch waits.
        monkeypatch.setattr(store.Store, "is_behind", property(lambda _: not asked.append(1)))
        server.decide([{}])
        assert asked == []
        assert (len(server.decide([{}] * 30)), len(asked)) == (30, 3)
