"""No row stops learning for good. The trainer's process is real, and the trainer in it is not."""

import asyncio
import contextlib
import json
import time

import pytest

from mixture_agents.serving import supervisor, trainer_process
from mixture_agents.serving.faults import Faults
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import Request, Store
from mixture_agents.serving.suspects import Suspects
from mixture_agents.serving.trainer_process import TrainerError, TrainerProcess
from tests.mixture_agents.serving.fake_trainer import FakeTrainer, learnt_in

SOUND = [f"row {n}" for n in range(8)]


class Supervised:
    def __init__(self, folder):
        self.settings = ServiceSettings(folder, save_every=0.01)
        self.run, self.store, self.faults = self.settings.run, Store(folder, 1e6), Faults()
        self.run.checkpoints.mkdir()
        (self.run.checkpoints / "step_0000").write_text(json.dumps([]))
        self.served = []

    def add(self, names):
        with self.store.transaction():
            rows = [Request({}, [{"decision_id": name, "reward": 1}]) for name in names]
            self.store.add_settled(rows, 0)

    def trainer(self):
        return TrainerProcess(self.settings, FakeTrainer)

    def supervise(self, *conditions):
        """Until each has held in turn. Then it is stopped."""

        async def transact(function, *arguments):
            with self.store.transaction():
                return function(*arguments)

        async def adopt(weights):
            self.served.append(weights)

        async def watch():
            parts = self.settings, self.store, transact, self.faults, self.trainer, adopt
            task = asyncio.create_task((running := supervisor.Supervisor(*parts)).run())
            deadline = time.monotonic() + 200
            for condition in conditions:
                while not condition():
                    assert time.monotonic() < deadline, (self.faults.by_part, self.store.counts)
                    assert not task.done(), task.result()
                    await asyncio.sleep(0.01)
            running.stop(deadline)
            await task

        asyncio.run(watch())

    def has_learnt(self, rows):
        return lambda: self.served[-1:] == [rows] and not self.faults.by_part


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "RETRY_SECONDS", 0.1)
    return Supervised(tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("raise", "KeyError: 'no such column'"), ("die", "signal 9"), ("unsavable", "be exported")],
)
def test_a_row_that_breaks_the_trainer_is_set_aside_and_counted(service, name, cause):
    service.add([*SOUND[:5], name, *SOUND[5:]])
    service.supervise(
        lambda: cause in service.faults.by_part.get("trainer", ""),
        lambda: "rows_set_aside" in service.store.counts,
        service.has_learnt(8),
    )
    counts = service.store.counts
    assert (learnt_in(service.run), counts["rows_set_aside"]) == (SOUND, 1)
    assert counts["rows_learnt"] + counts.get("rows_not_learnt", 0) == 9


def test_a_death_by_chance_costs_no_row_and_no_count_or_policy_falls_back(service):
    service.settings = ServiceSettings(service.run.root)  # It saves only at the end.
    service.add(SOUND)
    service.supervise(
        service.has_learnt(8), lambda: not service.add(["die once"]), service.has_learnt(9)
    )
    counts = service.store.counts
    assert (learnt_in(service.run), service.served) == ([*SOUND, "die once"], [0, 8, 8, 9])
    assert (counts["rows_learnt"], counts["trainer_failures"]) == (9, 1)


@pytest.mark.parametrize(
    ("marker", "part", "failures"), [("broken", "trainer", 3), ("full", "saving", 0)]
)
def test_no_row_is_blamed_for_a_save_that_fails_without_it(service, marker, part, failures):
    (service.run.root / marker).touch()
    service.add(SOUND[:1])
    service.supervise(
        lambda: part in service.faults.by_part,
        lambda: service.store.counts.get("trainer_failures", 0) >= failures,
        lambda: not (service.run.root / marker).unlink(),
        service.has_learnt(1),
    )
    assert (learnt_in(service.run), "rows_set_aside" in service.store.counts) == (SOUND[:1], False)


def test_the_rows_of_a_lost_checkpoint_are_learnt_again_and_counted_once(service):
    for rows in (SOUND[:3], SOUND[3:]):
        service.add(rows)
        service.supervise()
    (service.run.checkpoints / "step_0008").unlink()
    service.supervise()
    assert (learnt_in(service.run), service.store.counts["rows_learnt"]) == (SOUND, 8)


@pytest.mark.parametrize(
    ("name", "limit", "cause"),
    [("freeze", "IDLE", "no work"), ("hang", "IDLE", "no work"), ("spin", "BUSY", "not finished")],
)
def test_a_trainer_that_stalls_is_reported_and_then_ended(service, monkeypatch, name, limit, cause):
    service.add([name])
    warnings = []

    async def stall():
        with contextlib.ExitStack() as stack:
            stack.callback((trainer := service.trainer()).kill)
            await trainer.call(warnings.append, "opened")
            monkeypatch.setattr(trainer_process, "_BEAT_SECONDS", 0.05)
            monkeypatch.setattr(trainer_process, f"{limit}_SECONDS", 0.1)
            await trainer.call(warnings.append, "learn", service.store.settled(0, 1, 100))

    with pytest.raises(TrainerError, match=f"stalled: it has .*{cause}"):
        asyncio.run(stall())
    assert cause in warnings[0]


def test_one_row_of_a_full_batch_is_found_in_four_failures():
    suspects, culprit = Suspects(range(1, 8193), broke_saving=False), 5000
    while not suspects.is_proven(has_raised=True):
        position = 0
        while (end := suspects.next_part(position)) < culprit:
            position = end
        suspects = Suspects(range(position + 1, end + 1), False).after(suspects)
    assert (list(suspects.numbers), suspects.failures) == ([culprit], 4)
