"""Benchmarks of self-play. In its games, OpenSpiel's own code evaluates each run's export.

  python -m benchmarks.self_play arena|kuhn|leduc|tic_tac_toe|connect_four --root_dir=DIR
      [--seeds 0 1 2] [--steps=N] [--search] [--exploiter] [--levels] [--ml_agents]
      [--gin_param=BINDING]...
  python -m benchmarks.self_play speed

A run that was stopped goes on when the command is given again. Each result is one line of JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import gin
import numpy as np
import pyspiel
from open_spiel.python.algorithms import exploitability

import mixture_agents.configurables
from multi_component import seeding
from multi_component.harness import commands, config
from multi_component.harness.experiment import Setup
from multi_component.harness.run_directory import RunDirectory
from multi_component.harness.settings import Problem, RunSettings
from tests.mixture_agents.self_play import arena_game

RUNS = {
    "arena": (arena_game.NAME, 400_000),
    "kuhn": ("openspiel:kuhn_poker", 3_000_000),
    "leduc": ("openspiel:leduc_poker", 3_000_000),
    "tic_tac_toe": ("openspiel:tic_tac_toe", 3_000_000),
    "connect_four": ("openspiel:connect_four", 3_000_000),
}
SEARCH_STEPS = {"tic_tac_toe": 100_000, "connect_four": 2_000_000}
# ML-Agents' self-play recipe, with its PPO's clip and learning rate.
ML_AGENTS = [
    "SelfPlaySettings.play_against_latest_model_ratio = 0.5",
    "SelfPlaySettings.window = 10",
    "SelfPlaySettings.save_steps = 50_000",
    "SelfPlaySettings.matchmaking = 'uniform'",
    "SelfPlaySettings.random_opening_moves = 0",
    "SelfPlaySettings.learn_from_both_seats = False",
    "SelfPlaySettings.export_average = 0.0",
    "ComponentPpoAgent.entropy_bonus = 0.005",
    "ComponentPpoAgent.log_barrier = 0.0",
    "learning_rate/AnnealedValue.start = 3e-4",
    "learning_rate/AnnealedValue.end = 0.0",
    "learning_rate/AnnealedValue.power = 1",
]


def lost_lines(policy, seat):
    """Of all the ways in which the other seat can play, how many beat the greedy policy."""
    known = {}

    def count(state):
        if state.is_terminal():
            return int(state.returns()[seat] < 0)
        if str(state) not in known:
            actions = state.legal_actions()
            if state.current_player() == seat:
                probabilities = policy.action_probabilities(state)
                actions = [max(probabilities, key=probabilities.get)]
            known[str(state)] = sum(count(state.child(action)) for action in actions)
        return known[str(state)]

    return count(policy.game.new_initial_state())


def against(policy, make_bot, games):
    """Wins, draws and losses of the greedy policy, from each seat in turn."""
    counts = [0, 0, 0]
    for number in range(games):
        state, seat = policy.game.new_initial_state(), number % 2
        bot = make_bot(1 - seat, number)
        while not state.is_terminal():
            probabilities = state.current_player() == seat and policy.action_probabilities(state)
            state.apply_action(
                max(probabilities, key=probabilities.get) if probabilities else bot.step(state)
            )
        counts[1 - int(np.sign(state.returns()[seat]))] += 1
    return counts


def evaluated(name, root):
    if name == "arena":
        return {"against_script": printed(root, f"--opponent={arena_game.SCRIPT}")["score"]}
    policy = mixture_agents.load_openspiel_policy(root)
    game = policy.game
    if name == "tic_tac_toe":
        return {"lost_lines": [lost_lines(policy, seat) for seat in (0, 1)]}
    if name != "connect_four":
        return {"exploitability": exploitability.exploitability(game, policy)}

    def mcts(simulations):
        return lambda _, seed: pyspiel.MCTSBot(
            game, pyspiel.RandomRolloutEvaluator(1, seed), 2.0, simulations, 1000, True, seed, False
        )

    searched = printed(root, "--simulations=200", "--opponent=mcts:1000", "--episodes=400")
    return {
        "against_random": against(policy, pyspiel.make_uniform_random_bot, 1000),
        "against_mcts_100": against(policy, mcts(100), 400),
        "against_mcts_1000": against(policy, mcts(1000), 400),
        "searching_against_mcts_1000": [searched[key] for key in ("wins", "draws", "losses")],
    }


def printed(root, *flags):
    command = [sys.executable, "-m", "mixture_agents.bin.evaluate", f"--root_dir={root}", *flags]
    return json.loads(subprocess.check_output(command))


def ladder(root):
    before = os.times()
    levels = printed(root, "--levels")["levels"]
    spent = sum(os.times()[2:4]) - sum(before[2:4])  # The child's user and system time.
    return {"levels": levels, "levels_cpu_seconds": round(spent)}


def learn(name, root, seed, steps, bindings, searches):
    file, (game, default_steps) = "self_play.gin", RUNS[name]
    if searches:
        file, default_steps = "self_play_search.gin", SEARCH_STEPS[name]
    flags = {"RunProblem.env": game, "RunSettings.steps": steps or default_steps}
    gin.clear_config()
    run, started = RunDirectory(root), time.process_time()
    with run.held(reuse=True):
        flags["RunSettings.seed"] = seed
        summary = commands.train(run, [file], bindings, flags, resume=run.config.exists())
    result = {key: summary[key] for key in ("environment_steps", "games", "elo")}
    result["cpu_seconds"] = round(time.process_time() - started)
    if "stopped_by" in summary:
        return result | {"stopped_by": summary["stopped_by"]}
    return result | evaluated(name, root)


def _warmed_up(bindings):
    """self_play.gin at tic-tac-toe, compiled and with its pool full."""
    gin.clear_config()
    config.parse(["self_play.gin"], bindings, {})
    seeding.seed_everything(0)
    experiment = RunSettings().build_experiment(
        Setup(Problem(env="openspiel:tic_tac_toe"), 0, 10**6)
    )
    for snapshot in range(1, 11):
        experiment.advance(4_000 * snapshot)
        experiment.league.take_snapshot()
    return experiment


def speeds(bindings):
    """Moves a second, training included. The variants take turns, as a machine's speed drifts."""
    only_pool = ["SelfPlaySettings.play_against_latest_model_ratio = 0"]
    only_pool += ["SelfPlaySettings.matchmaking = 'uniform'"]
    variants = {f"pool_{n}": [*only_pool, f"SelfPlaySettings.window = {n}"] for n in (1, 10)}
    runs = {name: _warmed_up(own + bindings) for name, own in {"shipped": [], **variants}.items()}
    rates = {name: [] for name in runs}
    for _ in range(5):
        for name, experiment in runs.items():
            before, started = experiment.steps, time.perf_counter()
            experiment.advance(before + 100_000)
            rates[name].append(round((experiment.steps - before) / (time.perf_counter() - started)))
    for name, spans in rates.items():
        yield {"benchmark": name, "moves_per_second": sorted(spans)[2], "spans": spans}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("name", choices=[*RUNS, "speed"])
    parser.add_argument("--root_dir", type=Path, default=Path("runs"))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int)
    for flag in ("--search", "--exploiter", "--levels", "--ml_agents"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--gin_param", action="append", default=[])
    given = parser.parse_args()
    if given.name == "speed":
        print(*map(json.dumps, speeds(given.gin_param)), sep="\n")
        return
    label = given.name + "_search" * given.search + "_ml_agents" * given.ml_agents
    bindings = ML_AGENTS * given.ml_agents + given.gin_param
    for seed in given.seeds:
        root = given.root_dir / f"{label}_{seed}"
        result = learn(given.name, root, seed, given.steps, bindings, given.search)
        if given.exploiter and "stopped_by" not in result:
            result["exploiter_gain"] = printed(root, "--opponent=exploiter")["exploiter_gain"]
        if given.levels and "stopped_by" not in result:
            result |= ladder(root)
        print(json.dumps({"benchmark": label, "seed": seed, **result}), flush=True)
        if "stopped_by" in result:
            return


if __name__ == "__main__":
    main()
