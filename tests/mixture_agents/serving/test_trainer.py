"""No row stops learning for good. The thread, the store and the default bandit are all real."""

import asyncio
import json
import shutil
import threading
import time

import pytest

import mixture_agents
from mixture_agents.bandits import bandit as bandits
from mixture_agents.bandits.storage import runs
from mixture_agents.serving import supervisor, trainer
from mixture_agents.serving.bodies import Decide
from mixture_agents.serving.faults import Faults
from mixture_agents.serving.orders import Orders
from mixture_agents.serving.policy import ServedPolicy
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.sqlite.archive import FolderArchive
from mixture_agents.serving.sqlite.store import SqliteStore
from mixture_agents.serving.store import Request
from mixture_agents.serving.suspects import Suspects

SOUND = [f"row {n}" for n in range(8)]
PLAYED = {"action": "hat", "propensity": 0.5, "reward": 1}
UNSAVABLE = 0.5  # The reward of a row that breaks saving.


class Supervised:
    """A row's id is its order to the bandit. `broken` is an error for every save to raise."""

    def __init__(self, folder, monkeypatch):
        self.bandit = mixture_agents.Bandit(["hat", "cap"], seed=0)
        self.settings, self.faults = ServiceSettings(folder / "run", save_every=0.01), Faults()
        self.run, self.store = self.settings.run, SqliteStore(ServiceSettings(folder, store=folder))
        self.save(self.bandit)
        self.policy, self.served = ServedPolicy(bandits.learner_of(self.bandit)), []
        self.broken, self.is_awake, self.obeyed = None, threading.Event(), []
        learn, results = bandits.Bandit.learn, runs.BanditRun.results

        def obeying(bandit, rows):
            for row in rows:
                self._obey(row["decision_id"])
            return learn(bandit, rows)

        def failing(run):
            """A save asks for these after it has written the checkpoint."""
            found = results(run)
            if self.broken or found.get("mean_reward", 1) != 1:
                raise self.broken or TypeError("cannot be written")
            return found

        monkeypatch.setattr(bandits.Bandit, "learn", obeying)
        monkeypatch.setattr(runs.BanditRun, "results", failing)

    def _obey(self, order):
        self.obeyed.append(order)
        is_first = self.obeyed.count(order) == 1
        if order == "raise" or (order == "raise once" and is_first):
            raise KeyError("no such column")
        if order == "hang once" and is_first:
            self.is_awake.wait()
        while order == "spin once" and is_first:
            pass

    def save(self, bandit):
        bandits.save(bandit, self.run.root, force=False, export=False, is_whole=False)

    def add(self, names, context=None):
        own = {"unsavable": {"reward": UNSAVABLE}}
        rows = [PLAYED | {"decision_id": name} | own.get(name, {}) for name in names]
        self.store.merge([Request(context or {}, [row]) for row in rows])

    def supervise(self, *conditions):
        """Until each has held in turn. Then it is stopped."""
        stopping = threading.Event()
        parts = self.settings, self.store, FolderArchive(self.settings), self.policy
        parts += self.faults, Orders(), stopping

        async def count_failure():
            self.store.note({}, {"trainer_failures": 1})

        async def watch():
            task = asyncio.create_task(
                supervisor.supervise(lambda: trainer.Trainer(*parts), self.faults, count_failure)
            )
            deadline = time.monotonic() + 100
            try:
                for condition in conditions:
                    while not condition():
                        assert time.monotonic() < deadline, (self.faults.by_part, self.store.counts)
                        assert not task.done(), task.result()
                        self.served.append(self.policy.learner.steps)
                        await asyncio.sleep(0.005)
            finally:
                stopping.set()
            await task

        asyncio.run(watch())

    def has_learnt(self, rows):
        return lambda: self.policy.learner.steps == rows and not self.faults.by_part

    def has_fault(self, part, cause=""):
        return lambda: part in (found := self.faults.by_part) and cause in found[part]

    @property
    def saved_rows(self):
        return bandits.learner_of(mixture_agents.load(self.run.root)).steps


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(trainer, "SAVE_RETRY_SECONDS", 0.02)
    return Supervised(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("name", "cause"), [("raise", "KeyError: 'no such column'"), ("unsavable", "cannot be written")]
)
def test_a_row_that_breaks_the_trainer_is_set_aside_and_counted(service, name, cause, caplog):
    service.add([*SOUND[:5], name, *SOUND[5:]])
    service.supervise(
        service.has_fault("trainer", cause),
        lambda: service.store.counts["rows_set_aside"],
        service.has_learnt(8),
    )
    counts = service.store.counts
    assert (service.saved_rows, counts["rows_set_aside"]) == (8, 1)
    assert counts["rows_learnt"] + counts.get("rows_not_learnt", 0) == 9
    assert f"The decision {name} breaks the trainer" in caplog.text


def test_a_failure_by_chance_costs_no_row_and_no_count_or_policy_falls_back(service):
    service.settings = ServiceSettings(service.run.root)  # No save is due.
    service.add(SOUND)
    service.supervise(
        service.has_learnt(8), lambda: not service.add(["raise once"]), service.has_learnt(9)
    )
    counts = service.store.counts
    assert (service.saved_rows, service.served) == (9, sorted(service.served))
    assert (counts["rows_learnt"], counts["trainer_failures"]) == (9, 1)


@pytest.mark.parametrize(
    ("error", "part", "failures"),
    [(TypeError("a bug"), "trainer", 5), (OSError(28, "No space left on device"), "saving", 0)],
)
def test_no_row_is_blamed_for_a_save_that_fails_without_it(service, error, part, failures):
    service.broken = error
    service.add(SOUND[:1])
    service.supervise(
        service.has_fault(part, str(error)),
        lambda: service.store.counts.get("trainer_failures", 0) >= failures,
        lambda: not setattr(service, "broken", None),
        service.has_learnt(1),
    )
    assert (service.saved_rows, service.store.counts["rows_set_aside"]) == (1, 0)


def test_the_rows_of_a_lost_checkpoint_are_learnt_again_and_counted_once(service):
    for rows in (SOUND[:3], SOUND[3:]):
        service.add(rows)
        service.supervise()
    shutil.rmtree(max(service.run.checkpoints.iterdir()))
    service.supervise()
    assert (service.saved_rows, service.store.counts["rows_learnt"]) == (8, 8)


def test_what_another_has_taught_the_run_meanwhile_is_kept(service):
    def teach():
        other = mixture_agents.load(service.run.root)
        other.learn([PLAYED | {"decision_id": "theirs"}])
        service.save(other)
        service.add(SOUND)
        return True

    service.supervise(
        lambda: any(service.run.serving.glob("versions/v*")), teach, service.has_learnt(9)
    )
    assert (service.saved_rows, service.store.counts["rows_learnt"]) == (9, 8)


@pytest.mark.parametrize(
    ("name", "limit", "cause"),
    [("hang once", "IDLE", "no work"), ("spin once", "BUSY", "not finished")],
)
def test_a_trainer_that_stalls_is_reported_and_replaced_and_requests_do_not_wait(
    service, monkeypatch, name, limit, cause
):
    if limit == "IDLE" and not hasattr(time, "pthread_getcpuclockid"):
        pytest.skip("The system does not tell a thread's processor time to others.")
    usual = getattr(supervisor, f"{limit}_SECONDS")

    def decides():
        [answer] = service.policy.decide([Decide({"candidates": ["fez"]})])
        return answer.decisions[0]["action"] == "fez"

    monkeypatch.setattr(supervisor, "BEAT_SECONDS", 0.02)
    service.add([name])
    service.supervise(
        lambda: name in service.obeyed,
        decides,
        lambda: not monkeypatch.setattr(supervisor, f"{limit}_SECONDS", 0.05),
        service.has_fault("trainer", cause),
        lambda: "trainer_failures" in service.store.counts,
        lambda: not monkeypatch.setattr(supervisor, f"{limit}_SECONDS", usual),
        lambda: not service.add(SOUND),
        service.has_learnt(9),
    )
    service.is_awake.set()
    for thread in (each for each in threading.enumerate() if each.name == "trainer"):
        thread.join(30)
        assert not thread.is_alive()
    assert (service.saved_rows, service.policy.learner.steps) == (9, 9)
    assert service.store.counts["rows_learnt"] == 9


def test_candidates_cost_a_run_with_fixed_arms_nothing_and_add_no_arm(service):
    names = bandits.learner_of(service.bandit).mixture.names
    context = {"candidates": [{"id": "fez", "price": 3}, "hat"], "available_actions": ["fez"]}
    [answer] = service.policy.decide([Decide(context)])
    assert answer.decisions[0]["action"] == "fez"
    service.add(SOUND)
    service.supervise(service.has_learnt(8))
    assert service.policy.learner.mixture.names == (*names, "shared")  # Or it would be made again.
    service.store.merge([Request(context, [answer.decisions[0] | {"reward": 1}])])
    service.supervise(service.has_learnt(9))
    summary = json.loads(service.run.summary.read_text())
    assert tuple(summary["mixture_probabilities"]) == (*names, "shared")
    assert (service.policy.learner.arms.names, summary["arms"]) == (["hat", "cap"], 2)


def test_rows_that_waited_in_a_saved_bandit_are_not_lost(service, monkeypatch):
    monkeypatch.undo()
    service.bandit.learn([PLAYED] * 256)
    service.bandit.learn(dict(PLAYED))
    assert bandits.learner_of(service.bandit).steps == 256
    service.save(service.bandit)
    service.add(SOUND)
    service.supervise(service.has_learnt(265))
    assert service.saved_rows == 265


def test_services_of_a_seeded_run_draw_differently(service):
    policies = [
        ServedPolicy(bandits.learner_of(mixture_agents.load(service.run.root))) for _ in "ab"
    ]
    one, other = ([r.decisions[0]["action"] for r in p.decide([Decide({})] * 99)] for p in policies)
    assert one != other


def test_one_row_of_a_full_batch_is_found_in_six_failures():
    suspects, culprit, failures = Suspects().followed_by(0, 4096, False), 2500, 1
    while not suspects.is_proven:
        position = 0
        while (end := suspects.next_end(position)) < culprit:
            position = end
        suspects, failures = suspects.followed_by(position, end, False), failures + 1
    assert (suspects.last, failures) == (culprit, 6)
