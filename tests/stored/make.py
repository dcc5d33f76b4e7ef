"""Stores small runs in today's format: python -m tests.stored.make

It uses the public interface alone, and makes only the archives that are missing.
"""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

import mixture_agents
from benchmarks import kinds
from multi_component.harness.run_directory import FORMAT_VERSION
from tests.mixture_agents.serving.test_service import Server
from tests.stored import archives, decisions, inputs, make_bandits, make_postgres, make_unusual

_EPISODIC = [
    "ComponentPolicy.hidden_sizes = (8,)",
    "EpisodicSettings.replay_steps = 128",
    "EpisodicSettings.eval_episodes = 1",
    "EpisodicSettings.eval_max_episode_steps = 5",
]
_MODEL = [
    "DynamicsEnsemble.hidden_sizes = (8,)",
    "DynamicsEnsemble.members = 3",
    "DynamicsEnsemble.elites = 2",
    "DynamicsTrainer.batch_size = 16",
    "DynamicsTrainer.max_updates = 50",
]
_SAC = ["ComponentSacAgent.batch_size = 16", "ComponentSacAgent.warmup_steps = 32"]
_PPO = [
    "EpisodicSettings.num_environments = 4",
    "ComponentPpoAgent.rollout_steps = 64",
    "ComponentPpoAgent.minibatch_size = 32",
    "ComponentPpoAgent.epochs = 2",
]
_MBPO = [
    "ComponentSacAgent.updates_per_turn = 1",
    "ComponentMbpoAgent.model_interval = 32",
    "ComponentMbpoAgent.rollout_interval = 32",
    "ComponentMbpoAgent.rollouts = 8",
    "ComponentMbpoAgent.retain_steps = 64",
]
_PETS = [
    "ComponentPetsAgent.warmup_steps = 32",
    "ComponentPetsAgent.model_interval = 32",
    "PlanningPolicy.horizon = 3",
    "PlanningPolicy.candidates = 20",
    "PlanningPolicy.iterations = 2",
    "PlanningPolicy.particles = 2",
]
_DQN = [
    "stock_dqn_agent.hidden_sizes = (8,)",
    "stock_dqn_agent.warmup_steps = 32",
    "stock_dqn_agent.batch_size = 16",
]
_TWO_RIDGES = (
    "TableExperiment.sub_agents = [@linear_ucb/RidgeBanditAgent, @linear_thompson/RidgeBanditAgent]"
)
_PENDULUM, _CART_POLE = "ingraph:Pendulum-v1", "ingraph:CartPole-v1"
EPISODIC = {
    "mbpo": ("mbpo.gin", _PENDULUM, _MODEL + _SAC + _MBPO),
    "pets": ("pets.gin", _PENDULUM, _MODEL + _PETS),
    "dqn": ("dqn.gin", "CartPole-v1", _DQN),
    "recurrent": ("ppo.gin", _PENDULUM, [*_PPO, "ComponentPolicy.memory_size = 4"]),
    "curiosity": ("sac.gin", _CART_POLE, [*_SAC, "ComponentRewards.curiosity = 0.1"]),
}


def train(name, gin_file, problem, bindings, *flags):
    """The problem goes in as bindings, because a flag would store its file's absolute path."""
    bindings = [*bindings, *(f"RunProblem.{key} = {value!r}" for key, value in problem.items())]
    flags = [*flags, *(f"--gin_param={binding}" for binding in bindings)]
    flags += [f"--gin_file={gin_file}"] if gin_file else []
    decisions.command("train", f"--root_dir={name}", *flags)


def make_basic():
    kinds.write_inputs(Path(), log_rows=4096)
    for name, kind in kinds.KINDS.items():
        bindings = [*kind.bindings, *[_TWO_RIDGES] * (name in ("table", "log"))]
        train(name, kind.gin_file, kind.problem, bindings, f"--steps={kind.span}")


def make_more():
    inputs.write()
    train("kernel", "mixture.gin", {"data": "weather.csv", "label": "wear"}, [], "--steps=256")
    make_items()
    make_bandit()
    for name, (gin_file, env, bindings) in EPISODIC.items():
        train(name, gin_file, {"env": env}, _EPISODIC + bindings, "--steps=160")


def make_items():
    """Learns a uniform log, and then the first 100 of its own 160 decisions."""
    train("items", "mixture_from_logs.gin", {"log": "uniform.csv", "items": "items.csv"}, [])
    flags = "--root_dir=items", "--data=visitors.csv", "--output=all_days.csv", "--seed=1"
    decisions.command("predict", *flags)
    rows = [inputs.with_reward(row) for row in inputs.read_csv("all_days.csv")]
    inputs.write_csv("monday.csv", rows[:100])
    inputs.write_csv("all_days.csv", rows[::-1])
    train("items", None, {"log": "monday.csv"}, [], "--resume")


def make_bandit():
    """Saved from Python, with a seed, ids of the user's own, a late column and a wild row."""
    bandit = mixture_agents.Bandit([item[0] for item in inputs.ITEMS], seed=0)
    for day in range(3):
        rows = inputs.contexts(600, seed=day)
        if day == 2:
            rows = [row | {"channel": ("app", "web")[n % 2]} for n, row in enumerate(rows)]
        rows = bandit.decide(rows)
        rows = [row | {"decision_id": f"order-{day}-{n}"} for n, row in enumerate(rows)]
        bandit.learn(rows := list(map(inputs.with_reward, rows)))
    bandit.learn(rows[0] | {"decision_id": "wild", "reward": 1e6})
    inputs.write_csv("last_day.csv", rows)
    bandit.save("bandit")


def make_newer():
    """A catalogue that has ranked, a service that was killed with a reward due, and a portfolio."""
    inputs.write()
    items = {"id": [f"item{n}" for n in range(300)], "price": [n % 20 for n in range(300)]}
    bandit = mixture_agents.Bandit(items, seed=0)
    shown = bandit.decide(inputs.with_candidates(inputs.contexts(300, seed=0)), top_k=2)
    bandit.learn([row | {"reward": int(row["action"][4:]) % 20 < 5} for row in shown])
    bandit.save("catalogue")
    scores = bandit.scores(inputs.with_candidates(inputs.contexts(1, seed=1))[0])
    Path("catalogue.scores.json").write_text(json.dumps(scores))
    with contextlib.ExitStack() as stack:
        server = Server(stack, "--root_dir=served", "--arms=hat,cap", "--port=0")
        rewards, waiting = server.visits(10), server.call("/v1/decide", context={"need": "hat"})
    Path("served.json").write_text(json.dumps([rewards, waiting["decision_id"]]))
    members = "PortfolioAgent.members = {'ppo': @ppo/ComponentPpoAgent, 'sac': @ComponentSacAgent}"
    bindings = [*_EPISODIC, *_PPO, *_SAC, members, "PortfolioAgent.mixer_interval = 32"]
    train("portfolio", "portfolio.gin", {"env": _CART_POLE}, bindings, "--steps=160")


def finish(run):
    """Notes what the run decides, and drops what a resume does not need."""
    if run.name not in (*archives.BASIC, *archives.MORE, "bandit", "portfolio"):
        return
    decided = {"export": decisions.of_export(run)}
    if run.name in ("kernel", "items"):
        decided["predict"] = decisions.of_predict(run)
    Path(f"{run}.decided.json").write_text(json.dumps(decided))
    for folder in [run / "tensorboard", *sorted(run.glob("checkpoints/step_*"))[:-1]]:
        shutil.rmtree(folder)


def main():
    here = Path(__file__).resolve().parent
    makers = {"": make_basic, "_more": make_more, "_newer": make_newer}
    makers = makers if FORMAT_VERSION in archives.WITH_ALL_KINDS else {}
    makers |= {"_bandits": make_bandits.make, "_unusual": make_unusual.make}
    for suffix, make in makers.items():
        stored = here / f"format_{FORMAT_VERSION}{suffix}"
        if stored.with_suffix(".tar.xz").exists():
            print(f"{stored.name} is stored already, and must never be remade.")
            continue
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            make()
            for marker in Path().glob("*/run.json"):
                finish(marker.parent)
            shutil.make_archive(str(stored), "xztar")
            os.chdir(here)
    make_postgres.make()


if __name__ == "__main__":
    main()
