"""A small run of each kind, for the crash and soak benchmarks and the stored fixtures."""

import dataclasses
import itertools
from pathlib import Path

import numpy as np

from mixture_agents.api import training
from mixture_agents.api.flags import TrainFlags

_SMALL = "ComponentPolicy.hidden_sizes = (8,)"


@dataclasses.dataclass(frozen=True)
class Job:
    """A run that another process can start or resume."""

    flags: TrainFlags

    def run(self):
        return training.run_one(self.flags)


@dataclasses.dataclass(frozen=True)
class Kind:
    """`span` is a few checkpoints' worth of steps. An `exact` kind resumes without a trace."""

    gin_file: str
    problem: dict[str, str]
    bindings: list[str]
    span: int
    exact: bool = True

    def job(self, root: Path, steps: int | None, *more: str) -> Job:
        """Files are named relative to the folder that `write_inputs` was given."""
        bindings = [f"RunProblem.{name} = {value!r}" for name, value in self.problem.items()]
        bindings += [*self.bindings, f"RunSettings.save_every_steps = {self.span // 4}", *more]
        files = (self.gin_file,)
        return Job(TrainFlags(root, {}, files, tuple(bindings), steps=steps, resume=True))


KINDS = {
    "table": Kind("mixture.gin", {"data": "table.csv", "label": "label"}, [], span=2048),
    "log": Kind("mixture_from_logs.gin", {"log": "log.csv"}, [], span=2048),
    "sac": Kind(
        "sac.gin",
        {"env": "ingraph:Pendulum-v1"},
        [
            _SMALL,
            "ComponentSacAgent.batch_size = 16",
            "ComponentSacAgent.warmup_steps = 64",
            "EpisodicSettings.replay_steps = 256",
            "EpisodicSettings.eval_episodes = 1",
        ],
        span=1024,
    ),
    "self_play": Kind(
        "self_play.gin",
        {"env": "openspiel:tic_tac_toe"},
        [
            _SMALL,
            "SelfPlaySettings.num_games = 16",
            "SelfPlaySettings.save_steps = 512",
            "SelfPlaySettings.swap_steps = 256",
            "SelfPlaySettings.window = 3",
            "ComponentPpoAgent.rollout_steps = 256",
        ],
        span=2048,
        exact=False,
    ),
}


def write_inputs(folder: Path, log_rows: int) -> None:
    """A table whose label is the larger of two numbers, and a uniformly random log of it."""
    generator = np.random.default_rng(0)
    x, y, played = generator.integers(0, [100, 100, 2], (min(log_rows, 100_000), 3)).T
    best = (y > x).astype(int)
    table = [f"{row[0]},{row[1]},{row[2]}\n" for row in zip(x[:500], y, best, strict=False)]
    (folder / "table.csv").write_text("x,y,label\n" + "".join(table))
    rows = zip(x, y, played, (played == best).astype(int), strict=True)
    lines = [",".join(map(str, row)) + ",0.5\n" for row in rows]
    with (folder / "log.csv").open("w") as log:
        log.write("x,y,action,reward,propensity\n")
        log.writelines(itertools.islice(itertools.cycle(lines), log_rows))
