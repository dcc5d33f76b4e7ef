"""Several servers on one database, in this process: what they share, and the order of commits."""

import collections
import contextlib
import os
import shutil
import threading
from concurrent import futures

import pytest

pytest.importorskip("psycopg", reason="It needs PostgreSQL.")

import mixture_agents
from mixture_agents.bandits import bandit as bandits
from mixture_agents.serving import hosted, starting
from mixture_agents.serving.faults import DeposedError
from mixture_agents.serving.postgres import schema
from mixture_agents.serving.postgres.archive import PostgresArchive
from mixture_agents.serving.postgres.database import Database
from mixture_agents.serving.postgres.tables import Tables
from mixture_agents.serving.rewards import Joined, Reward
from mixture_agents.serving.settings import ServiceSettings, store_flag
from mixture_agents.serving.trainer import Learnt
from multi_component.errors import UserError
from tests.mixture_agents.serving.running import ARMS, Running, learnt_of
from tests.mixture_agents.serving.timed import Timed

# The store's own statement might wait for another's, as their counts may share a row.
QUICK_ROW = """INSERT INTO own.decisions SELECT nextval('own.places'), 'quick', 1, 0,
    '{"decision_id": "quick"}', 0, 1, NULL, NULL, 0, 0"""


@pytest.fixture
def servers(database, tmp_path):
    """The first learns, and in the end writes the run."""
    flags = {"database": database, "unit": "user", "sticky": 3600}
    with Running(tmp_path / "run", **flags) as first:
        first.wait_for(lambda status: status["learns"])
        with Running(None, **flags) as second, Running(None, learn=False, **flags) as third:
            yield first, second, third


@pytest.fixture
def stores(database, tmp_path):
    """Two servers' stores of one bandit. The first has the lease."""
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(contextlib.closing(Timed(tmp_path, database=database)))
            for _ in range(2)
        ]


def played(server, at="/v1"):
    return {decision["action"] for decision in server.decide([{}] * 100, at)}


def test_any_server_takes_any_request_and_all_serve_what_is_learnt(servers):
    contexts = [{"need": need} for need in ARMS * 50]
    for decider, rewarder in zip(servers, [*servers[1:], servers[0]], strict=True):
        pairs = zip(decider.decide(contexts), contexts, strict=True)
        rewarder.reward({own["decision_id"]: own["action"] == c["need"] for own, c in pairs})
    statuses = [server.wait_until_learnt() for server in servers]
    assert [status.pop("learns") for status in statuses] == [True, False, False]
    assert statuses[0] == statuses[1] == statuses[2]
    assert (statuses[0]["rows_learnt"], statuses[0]["rewards"]) == (300, 300)
    assert servers[0].call("/v1/lift") == servers[2].call("/v1/lift")
    assert "There is no fault" in servers[2].call("/v1/report")
    assert sum(servers[2].visits(100).values()) > 70  # It is 50 by chance.
    listed = [{"candidates": [{"id": "new", "price": 3}]}]
    assert servers[1].decide(listed)[0]["action"] == "new"


def test_an_order_holds_on_every_server_once_any_has_answered(servers):
    first, second, third = servers
    kept = third.must("POST", "/v1/versions")["policy_version"]
    for arms in (["cap", "fez"], ["bowler", "beret"]):
        third.must("PUT", "/v1/arms", arms=arms)
        assert second.decide([{"available_actions": arms[1:]}])[0]["action"] == arms[1]
        assert played(first) | played(second) <= set(arms)
    second.must("PUT", "/v1/rules", holdout=1, control="beret")
    assert third.decide([{"user": 1}])[0]["holdout"]
    second.must("PUT", "/v1/rules", holdout=None, control=None)
    pinned = second.must("POST", "/v1/rollback", policy_version=kept, pin=True)["policy_version"]
    assert {server.decide([{}])[0]["policy_version"] for server in servers} == {pinned}
    assert [own["pinned"] for own in third.call("/v1/versions")["versions"]] == [True]
    third.call("/v1/rollback", policy_version="v9-0")
    assert third.status_code == 404
    third.must("PUT", "/v1/bandits/mail/arms", arms=["short", "long"])
    assert played(second, "/v1/bandits/mail") == {"short", "long"}
    assert first.wait_until_learnt("/v1/bandits/mail")["rows_learnt"] == 100


def test_a_unit_that_asks_every_server_at_once_gets_one_decision(servers):
    with futures.ThreadPoolExecutor(3) as pool:
        for start in range(0, 100, 20):
            users = [[{"user": number} for number in range(start, start + 20)]] * 3
            answers = list(pool.map(Running.decide, servers, users))
            assert answers[0] == answers[1] == answers[2]
    assert servers[1].must("DELETE", "/v1/units/7")["rows_erased"] == 1
    assert servers[2].call("/v1/status")["decisions"] == 100


def test_with_no_learner_it_decides_and_refuses_orders_until_one_comes(database, monkeypatch):
    with Running(None, database=database, learn=False) as follower:
        follower.visits(10)
        with monkeypatch.context() as patch:
            patch.setattr(hosted, "ORDER_SECONDS", 0.2)
            assert "Nothing was done" in follower.send("PUT", "/v1/arms", {"arms": [1, 2]})["error"]
        status = follower.call("/v1/status")
        assert (status["has_learner"], status["rows_learnt"]) == (False, 0)
        with Running(None, database=database, arms=[1, 2], rules={"caps": {"hat": 0.5}}) as other:
            assert follower.wait_until_learnt()["rows_learnt"] == 10
            assert ["PUT /v1/" in line for line in other.said] == [True, True]
        assert (follower.call("/v1/status")["has_learner"], played(follower)) == (False, {*ARMS})


def test_a_row_that_commits_after_a_later_one_is_not_skipped(stores):
    learner, other = stores
    learner.decide("early")
    position = learner.read(0)[1]
    with futures.ThreadPoolExecutor(1) as thread:
        with other.tables.database.transaction():
            other.decide("slow")
            other.reward("early", 1)
            learner.tables.rows(QUICK_ROW)
            reading = thread.submit(learner.read, position)
            futures.wait([reading], timeout=0.3)
        rows = reading.result()[0]
    assert rows == [("slow", 0, True), ("early", 1, False), ("quick", 0, True)]


def test_a_window_does_not_close_for_a_row_that_has_not_committed(stores):
    learner, other = stores
    with other.tables.database.transaction():
        other.decide("slow")
        learner.tables.rows(QUICK_ROW)
        learner.tidy()
    assert learner.reward("slow", 1) == (Joined.NEW, 1)


def test_a_new_trainer_gets_the_corrections_that_an_earlier_one_has_read(stores):
    store = stores[0]
    store.decide("a")
    store.reward("a", 1)
    assert (store.read(0, until=1)[0], store.read(1)[0]) == ([("a", 1, True)], [])
    store.read(0, until=1)
    assert [row.reward for row in store.changes(1, {})[0]] == [1]


def test_a_server_that_has_run_out_of_files_recovers(database, monkeypatch):
    def refuse(_):
        raise OSError(24, "Too many open files")

    with Running(None, database=database) as server:
        with monkeypatch.context() as patch:
            patch.setattr(os, "dup", refuse)
            server.hosting[""]._tables.database.break_off("lost")
            server.wait_for(lambda status: "open files" in str(status["faults"]))
        server.wait_for(lambda status: not status["faults"])
        server.visits(10)
        assert server.wait_until_learnt()["rows_learnt"] == 10


def test_a_store_that_is_older_than_its_checkpoint_moves_in_and_skips_no_row(database, tmp_path):
    with Running(run := tmp_path / "run") as server:
        server.visits(2)
    shutil.copytree(run / "serving/own", older := tmp_path / "older")
    with Running(run) as server:
        server.visits(20)
    with Running(run, database=database, store=older) as server:
        server.visits(10)
    assert learnt_of(run)[0] == 32


def test_a_schema_that_is_not_there_is_named(cluster):
    with (
        pytest.raises(UserError, match="no schema ofers"),
        Running(None, database=cluster.url("ofers")),
    ):
        pass


def test_rewards_that_race_through_two_servers_each_count_once(stores):
    stores[0].decide(*(names := list("abcdefgh")))
    together = threading.Barrier(2)

    def send(store, own, order):
        for number in range(20):
            together.wait()
            store.join([Reward(n, 1, event) for n in order for event in (f"{own}{number}", "both")])

    with futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(send, stores, "xy", [names, names[::-1]]))
    assert stores[1].rewards() == dict.fromkeys(names, 41)
    counts = [stores[0].counts[name] for name in ("rewards", "changed_rewards", "repeated_rewards")]
    assert counts == [8, 8 * 40, 8 * 39]


def test_a_learner_that_has_lost_its_lease_can_write_nothing(database, cluster):
    settings = ServiceSettings(arms=ARMS, database=database)
    with contextlib.closing(starting.home_of(settings)) as home:
        home.prepare(print)
    with contextlib.closing(Database(database)) as connections:
        old, new = Tables(connections, 1), Tables(connections, 1)
        assert (old.take_lease(), new.take_lease()) == (True, False)
        saved = (archive := PostgresArchive(settings, old)).newest()
        cluster.execute(database, "UPDATE mixture_bandits SET lease = now()")
        assert new.take_lease()
        (bandit := mixture_agents.Bandit([1, 2])).learn(
            [{"action": 1, "reward": 1, "propensity": 1}]
        )
        stale = bandits.learner_of(bandit)
        for write in [
            lambda: archive.publish(Learnt(stale, 9), "", True),
            lambda: saved.save(stale, None),
            lambda: archive.keep(saved, stale, None, True),
            lambda: archive.pin("v1"),
            old.renew_lease,
        ]:
            old.is_leading = True  # As it believes when it wakes up.
            with pytest.raises(DeposedError):
                write()
        assert (archive.published().learner.steps, archive.listed()) == (0, [])
        assert (archive.pinned(), old.take_lease()) == (None, False)


def test_a_sqlite_service_moves_in_whole_and_only_once(database, tmp_path):
    with Running(run := tmp_path / "run", unit="user", sticky=3600) as server:
        rewards = server.visits(20)
        server.wait_until_learnt()
        kept = server.must("POST", "/v1/versions")["policy_version"]
        server.must("POST", "/v1/rollback", policy_version=kept, pin=True)
        opened, clicked = server.decide([{"user": 1}, {"user": 2}])
        server.reward({clicked["decision_id"]: 1}, event_id="click")
        server.must("PUT", "/v1/bandits/mail/arms", arms=ARMS)
        mail = server.visits(10, "/v1/bandits/mail")
        home = starting.home_of(ServiceSettings(run, database=database))
        with pytest.raises(UserError, match="stop that first"):
            home.move_in()
        before = server.wait_until_learnt()
    log = server.logged(tmp_path / "log.jsonl")
    with contextlib.closing(home):
        assert "with 32 decisions, and 1 named" in home.move_in()
        with pytest.raises(UserError, match="already has a bandit"):
            home.move_in()
    with Running(out := tmp_path / "out", database=database, sticky=3600) as server:
        assert server.wait_for(lambda status: status["learns"] and status["has_learner"]) == before
        assert server.logged(tmp_path / "log.jsonl") == log
        assert server.decide([{"user": 1}]) == [opened]
        answers = server.reward({opened["decision_id"]: 4, clicked["decision_id"]: 2})
        assert [answer["reward"] for answer in answers] == [4, 3]
        assert [own["pinned"] for own in server.call("/v1/versions")["versions"]] == [True, False]
        assert server.wait_until_learnt()["rows_learnt"] == 22
    assert learnt_of(out) == (22, sum(rewards.values()) + 7)
    assert learnt_of(out / "bandits" / "mail") == (10, sum(mail.values()))


def test_a_store_outside_the_run_is_not_left_behind(database, tmp_path):
    with Running(run := tmp_path / "run", store=tmp_path / "store") as server:
        server.must("PUT", "/v1/bandits/mail/arms", arms=ARMS)
        server.visits(10, "/v1/bandits/mail")
    with pytest.raises(UserError, match="--sqlite_store"), Running(run, database=database):
        pass
    with Running(run, database=database, store=tmp_path / "store") as server:
        assert "with 10 decisions" in server.said[0]


def test_a_written_run_has_the_rows_that_no_checkpoint_has(database, tmp_path):
    (bandit := mixture_agents.Bandit(ARMS)).learn([{"action": "hat", "reward": 1, "propensity": 1}])
    bandit.save(tmp_path, export=False)
    with Running(tmp_path, database=database, learn=False) as server:
        rewards = server.visits(10)
    assert learnt_of(tmp_path) == (11, sum(rewards.values()) + 1)


def test_the_schema_is_migrated_for_each_bandit_and_a_later_one_is_refused(
    database, cluster, monkeypatch
):
    with Running(None, database=database) as server:
        rewards = server.visits(10)
    later = schema.Migration(
        "CREATE TABLE mixture_more ()", "ALTER TABLE own.decisions ADD more int"
    )
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, later])
        with Running(None, database=database) as server:
            server.must("PUT", "/v1/bandits/mail/arms", arms=ARMS)
            assert all(answer["repeat"] for answer in server.reward(rewards))
    query = "SELECT more FROM mixture_1_decisions UNION ALL SELECT more FROM mixture_2_decisions"
    assert collections.Counter(cluster.execute(database, query)) == {(None,): 10}
    with pytest.raises(UserError, match="upgrade mixture-agents"), Running(None, database=database):
        pass


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:se@cret@127.0.0.1:1/shop",
        "postgresql://me:se/cret@127.0.0.1:1/shop",
        "postgresql://me:se%cret@127.0.0.1:1/shop",
        "postgresql://me:secret/shop",
        "postgresql://me:secret@[::1/shop",
        "postgresql://127.0.0.1:1/shop?password=se&cret",
        "postgresql:/me:secret@127.0.0.1:1/shop",
        "mysql://me:secret@127.0.0.1:1/shop",
        "host=127.0.0.1 password=secret",
    ],
)
def test_a_mistyped_url_is_refused_without_its_password(url, tmp_path):
    with pytest.raises(UserError, match="--store") as refusal:
        starting.home_of(ServiceSettings(tmp_path, **store_flag(url)))
    assert "cret" not in str(refusal.value)
