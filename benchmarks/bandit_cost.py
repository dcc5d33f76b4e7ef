"""What the default mixture costs, beside the default of a checkout of commit cf7aa05.

python -m benchmarks.bandit_cost TOOLS_FOLDER CHECKOUT [--only traffic decision size]

Each measurement has a process of its own, and uses only what both releases make public.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parents[1]
FEATURES, ROWS, FLOOR = 16, 20_000, 0.05


class Ours:
    def __init__(self, arms: list[str]) -> None:
        from mixture_agents import Bandit

        self._bandit = Bandit(range(len(arms)), seed=0)

    def decide(self, contexts: dict[str, np.ndarray]) -> np.ndarray:
        self._decided = self._bandit.decide(contexts)
        return self._decided["action"]

    def learn(self, contexts: Any, arms: np.ndarray, rewards: np.ndarray) -> None:
        self._bandit.learn(self._decided | {"reward": rewards})


class Before:
    """That release's `mixture.gin`, on features and rewards scaled as its commands scale them.

    It is that release's cheapest way: two XLA programs, with no file and no second proposal.
    """

    def __init__(self, arms: list[str]) -> None:
        self._arms, self._first, self._top, self._round = len(arms), None, None, 0

    def decide(self, contexts: dict[str, np.ndarray]) -> np.ndarray:
        if self._first is None:
            self._first = contexts
            self._build(self._raw(contexts))
        self._features = ((self._raw(contexts) - self._centre) / self._scale).astype(np.float32)
        self._round += 1
        self._step = self._act(self._features, np.array([0, self._round], np.int32))
        return self._step.action.numpy()

    def learn(self, contexts: Any, arms: np.ndarray, rewards: np.ndarray) -> None:
        self._top = self._top or np.quantile(rewards, 0.999)
        self._train(self._features, self._step, (rewards / self._top).astype(np.float32))

    def _raw(self, contexts: dict[str, np.ndarray]) -> np.ndarray:
        columns = []
        for name, first in self._first.items():
            if first.dtype.kind == "U":
                columns.append(2**0.5 * (contexts[name][:, None] == np.unique(first)))
            else:
                ranks = np.searchsorted(np.sort(first), contexts[name]) / len(first)
                columns.append(12**0.5 * ranks[:, None])
        return np.concatenate(columns, axis=1)

    def _build(self, raw: np.ndarray) -> None:
        import gin
        import tensorflow as tf
        from tf_agents.specs import BoundedTensorSpec
        from tf_agents.trajectories import TimeStep, time_step_spec, trajectory

        self._centre, self._scale = raw.mean(axis=0), raw.var(axis=0).sum() ** 0.5
        gin.parse_config_file(os.path.join(os.environ["PYTHONPATH"], "gin_configs/mixture.gin"))
        bound = gin.get_bindings("TableExperiment")
        action_spec = BoundedTensorSpec((), tf.int32, 0, self._arms - 1)
        specs = time_step_spec(tf.TensorSpec(raw.shape[1:])), action_spec
        agents = [make(*specs) for make in bound["sub_agents"]]
        agent = bound["mixture"](agents, exploration_floor=FLOOR)

        def first_step(features: tf.Tensor) -> TimeStep:
            zeros = tf.zeros_like(features[:, 0])
            return TimeStep(tf.cast(zeros, tf.int32), zeros, zeros + 1, features)

        def act(features: tf.Tensor, seed: tf.Tensor) -> Any:
            return agent.collect_policy.action(first_step(features), seed=seed)

        def train(features: tf.Tensor, step: Any, reward: tf.Tensor) -> None:
            rows = trajectory.single_step(features, step.action, step.info, reward, 0 * reward)
            agent.train(tf.nest.map_structure(lambda leaf: leaf[None], rows))

        self._act, self._train = (tf.function(f, jit_compile=True) for f in (act, train))


def traffic(tools: str, is_ours: bool) -> str:
    """CPU seconds of a whole run on `clicks`, tracing included, after the imports."""
    sys.path.insert(0, tools)  # Before this folder, which has a module of the same name.
    import traffic as simulator

    import mixture_agents.configurables  # noqa: F401

    world, started = simulator.SCENARIOS["clicks"](0), time.process_time()
    score = simulator.play(world, (Ours if is_ours else Before)(world.arms))
    return f"{time.process_time() - started:.1f} s of CPU, for a score of {score:.3f}"


def trained(folder: Path, arms: int) -> tuple[Path, dict[str, float]]:
    """A run on a uniform log of clicks, and one of its contexts."""
    generator, names = np.random.default_rng(0), [f"x{n}" for n in range(FEATURES)]
    x, arm = generator.normal(size=(ROWS, FEATURES)).round(3), generator.integers(arms, size=ROWS)
    logits = -3 + (x * generator.normal(0, 0.3, (arms, FEATURES))[arm]).sum(axis=1)
    clicks = generator.random(ROWS) < 1 / (1 + np.exp(-logits))
    table = np.column_stack([x, arm, clicks, np.full(ROWS, 1 / arms)])
    header = ",".join([*names, "action", "reward", "propensity"])
    np.savetxt(folder / "log.csv", table, "%g", ",", header=header, comments="")
    flags = [f"--root_dir={folder}/run", f"--log={folder}/log.csv"]
    command = [sys.executable, "-m", "mixture_agents.bin.train", *flags]
    subprocess.run(command, check=True, capture_output=True, cwd=folder)
    return folder / "run", dict(zip(names, x[0].tolist(), strict=True))


def median_ms(call: Callable[[], Any]) -> str:
    seconds = []
    for _ in range(500):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return f"{1000 * statistics.median(seconds):.2f} ms"


def decision(tools: str, is_ours: bool) -> str:
    """One exploring decision among 30 arms."""
    import mixture_agents  # Selects Keras 2.

    # isort: split
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder:
        run, context = trained(Path(folder), 30)
        model, raw = (
            tf.saved_model.load(f"{run}/policy"),
            {k: tf.constant([v]) for k, v in context.items()},
        )
        results = {"the export": median_ms(lambda: model.signatures["explore"](**raw))}
        if is_ours:
            import vowpalwabbit

            bandit = mixture_agents.load(run)
            results["Bandit.decide"] = median_ms(lambda: bandit.decide(context))
            peer = vowpalwabbit.Workspace("--cb_explore 30 --epsilon 0.1 --quiet")
            line = "| " + " ".join(f"{name}:{value}" for name, value in context.items())
            results["Vowpal Wabbit"] = median_ms(lambda: peer.predict(line))
    return str(results)


def size(tools: str, is_ours: bool) -> str:
    """The run directory, with 100 arms."""
    with tempfile.TemporaryDirectory() as folder:
        files = [path for path in trained(Path(folder), 100)[0].rglob("*") if path.is_file()]
        return f"{sum(path.stat().st_size for path in files) / 1e6:.1f} MB"


MEASURES = {measure.__name__: measure for measure in (traffic, decision, size)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=os.path.abspath)
    parser.add_argument("checkout", type=os.path.abspath)
    parser.add_argument("--only", nargs="+", default=list(MEASURES))
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.inside:
        print(MEASURES[given.inside](given.tools, given.checkout == str(HERE)))
        return
    for name in given.only:
        for title, code in (("ours", str(HERE)), ("cf7aa05", given.checkout)):
            command = [sys.executable, __file__, given.tools, code, f"--inside={name}"]
            environment = os.environ | {"PYTHONPATH": code, "TF_CPP_MIN_LOG_LEVEL": "3"}
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            print(f"{name}, {title}: {done.stdout.strip() or done.stderr[-2000:]}", flush=True)


if __name__ == "__main__":
    main()
