"""`mixture_agents.load` on self-play runs. The bots are untrained, so only plumbing is tested."""

import numpy as np
import pyspiel
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import mixture_agents
from mixture_agents.self_play.bots.bot import load_bots
from mixture_agents.self_play.experiment import SelfPlayExperiment
from mixture_agents.self_play.games.legal_actions import as_mask
from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.level import Level
from mixture_agents.self_play.settings import SelfPlaySettings
from mixture_agents.self_play.shipping import export_bot
from multi_component import ComponentPolicy, ComponentPpoAgent, seeding
from multi_component.harness.experiment import Setup
from multi_component.harness.run_directory import RunDirectory
from multi_component.harness.settings import Problem
from tests.mixture_agents.self_play import fakes, scripted, tiny
from tests.multi_component import runtimes


def small_ppo(*specs):
    return ComponentPpoAgent(*specs, ComponentPolicy(*specs, (16,)), rollout_steps=8)


def exported(root, env, agent=small_ppo, prepare=lambda experiment: None, **settings):
    seeding.seed_everything(0)
    settings = SelfPlaySettings(agent=agent, num_games=1, **settings)
    experiment, run = (
        SelfPlayExperiment(Setup(Problem(env=env), 0, 1), settings),
        RunDirectory(root),
    )
    prepare(experiment)
    with run.begun({"experiment": "SelfPlayExperiment", **experiment.metadata}):
        experiment.export(run.policy)
    return root


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("board"), "openspiel:tic_tac_toe")


@pytest.fixture(scope="module")
def bot(board):
    return mixture_agents.load(board)


def after(*moves, game="tic_tac_toe"):
    state = pyspiel.load_game(game).new_initial_state()
    for move in moves:
        state.apply_action(move)
    return state


def test_a_state_and_its_tensor_get_the_move_of_the_openspiel_policy(board, bot):
    policy, chosen = mixture_agents.load_openspiel_policy(board), set()
    for state in [after(a, b, *more) for a in range(4) for b in (4, 5) for more in ([], [8])]:
        action, player = bot.act(state), state.current_player()
        assert policy.action_probabilities(state)[action] == 1
        for legal in (state.legal_actions(), state.legal_actions_mask()):
            assert bot.act(state.observation_tensor(), legal, player=player) == action
        chosen.add(action)
    assert len(chosen) > 1


def test_an_encoded_observation_takes_a_mask_or_ids(bot):
    for action in range(9):
        mask = np.arange(9) == action
        assert bot.act(np.zeros(29), [action]) == bot.act(np.zeros(29), mask) == action
        assert bot.act({"observation": np.zeros(29), "legal_actions": mask}) == action


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda bot: bot.act(np.zeros(27), [0]), r"its tensor with player=N, .* \(29,\)"),
        (lambda bot: bot.act(np.zeros(5), [0], player=0), "the state or its observation_tensor"),
        (lambda bot: bot.act(np.zeros(27), [0], player=2), "from 0 to 1; got 2"),
        (lambda bot: bot.act(after(), player=1), "Player 1 has no move"),
        (lambda bot: bot.act(after(0, 3, 1, 4, 2)), "No player is to move"),
        (lambda bot: bot.act(after(game="connect_four")), "the state is of connect_four"),
        (lambda bot: bot.act(after(), [9]), "9 flags, or distinct ids from 0 to 8"),
        (lambda bot: bot.act(after(), []), "at least one flag or id"),
        (lambda bot: bot.act(after(), "centre"), "at least one flag or id"),
        (lambda bot: bot.act(after(), [0] * 9), "at least one 1"),
        (lambda bot: bot.for_behaviour("goalie"), "plays every seat"),
    ],
)
def test_what_does_not_fit_is_refused(bot, call, message):
    with pytest.raises(ValueError, match=message):
        call(bot)


@pytest.mark.parametrize(
    "given, first_id, prefer_ids, expected",
    [
        ([0, 1], 0, True, [1, 1]),
        ([0, 1], 0, False, [0, 1]),
        ([1, 0], 0, True, [1, 0]),
        ([1, 1], 0, True, [1, 1]),
        ([False, True], 0, True, [0, 1]),
        (np.int8([0, 1]), 0, True, [0, 1]),
        ([0], 0, False, [1, 0]),
        ([6], 5, False, [0, 1]),
    ],
)
def test_two_actions_as_flags_or_as_ids(given, first_id, prefer_ids, expected):
    assert as_mask(given, 2, first_id, prefer_ids).tolist() == expected


def test_a_pettingzoo_observation_brings_its_own_mask(tmp_path):
    bot = mixture_agents.load(exported(tmp_path, "pettingzoo:tictactoe_v3"))
    observation = {"observation": np.zeros((3, 3, 2), np.int8), "action_mask": np.eye(9)[7]}
    assert bot.act(observation) == 7
    assert bot.act(observation, [2]) == bot.act(observation["observation"], [2]) == 2
    with pytest.raises(ValueError, match="is for OpenSpiel"):
        bot.act(observation, player=0)


def test_teams_that_differ_are_told_apart_by_shape_or_by_name(tmp_path):
    def prepare(experiment):
        experiment.learners[1].agent.policy.weight.assign(5.0)

    players = ["striker?team=0", "goal.ie?team=1"]
    game = {"scripts": [[(players[0], {})]], "players": players, "wide": players[1:]}
    root = exported(tmp_path, scripted.NAME, fakes.RisingAgent, prepare, game_arguments=game)
    bot = mixture_agents.load(root)
    assert bot.behaviours == ["goal.ie", "striker"]
    assert (bot.act([0, 0]), bot.act(np.zeros(3))) == (1, 5)
    assert bot.for_behaviour("goal.ie").act([0, 0, 0]) == 5
    with pytest.raises(ValueError, match="fits none: call for_behaviour"):
        bot.act([0])


def test_a_sampling_export_is_unseeded_and_leaves_the_global_seed_alone(tmp_path, mocker):
    def prepare(experiment):
        mocker.patch("tensorflow.random.set_seed", side_effect=AssertionError)

    root = exported(tmp_path, "openspiel:kuhn_poker", prepare=prepare)
    inputs = {"observation": tf.zeros([200, 13]), "legal_actions": tf.ones([200, 2], tf.int8)}
    models = [tf.saved_model.load(str(root / "policy")) for _ in "12"]
    first, second = (model.signatures["serving_default"](**inputs) for model in models)
    assert np.any(first["action"] != second["action"])
    graph = SavedModel.FromString((root / "policy" / "saved_model.pb").read_bytes()).meta_graphs[0]
    nodes = [node for function in graph.graph_def.library.function for node in function.node_def]
    assert {node.attr["seed"].i for node in nodes if node.op == "RandomUniformInt"} == {0}


@pytest.mark.parametrize("suffix", runtimes.SUFFIXES)
def test_an_observation_may_have_the_key_self(tmp_path, suffix):
    run = RunDirectory(exported(tmp_path, f"{tiny.NAME}:Named", greedy=True))
    seen = {"self": 0, "class": 1, "my hand": 2}
    (bot,) = load_bots(run.policy, Game(f"{tiny.NAME}:Named").open(1, 0).roster)
    (action,), *_ = bot.decide({key: np.array([value]) for key, value in seen.items()}, [])
    assert mixture_agents.load(tmp_path).act(seen) == action
    shipped = export_bot(run, Level(), None, tmp_path / f"bot{suffix}")
    assert {name.rstrip("_").replace("_", " ") for name in shipped["inputs"]} == seen.keys()


def test_one_game_trains_and_one_more_evaluates(tmp_path, mocker):
    def prepare(experiment):
        experiment.advance(0)
        assert experiment.evaluate() == experiment.evaluate()

    mocker.patch.object(tiny.Named, "made", 0)
    exported(tmp_path, f"{tiny.NAME}:Named", prepare=prepare, eval_games=20)
    assert tiny.Named.made == 2
