"""What works without TensorFlow, and what the rest says. `make test-light` runs it from a wheel."""

import contextlib
import json

import pytest

import mixture_agents
import multi_component
from multi_component import installs
from tests.light import commands
from tests.mixture_agents.serving.test_service import PATIENT, Server
from tests.stored import archives

pytestmark = pytest.mark.skipif(installs.is_full(), reason="`make test-light` runs it.")
REMEDY = "install mixture-agents in the place of mixture-agents-light"


def test_a_run_goes_from_a_log_through_the_service_to_a_program(tmp_path):
    run, logs = tmp_path / "run", [commands.write_log(tmp_path / f"{n}.csv", n) for n in (0, 1)]
    assert "policy" not in commands.output_of("train", f"--root_dir={run}", f"--log={logs[0]}")
    flags = f"--root_dir={run}", f"--log={logs[1]}", f"--report={tmp_path}/verdict.html"
    assert json.loads(commands.output_of("evaluate", *flags))["verdict"]["decision"] == "ship"
    assert commands.greedy_actions(run) == ["a", "b"]
    with contextlib.ExitStack() as stack:
        server = Server(stack, f"--root_dir={run}", *PATIENT)
        server.teach([{"x": 0.9, "city": "Oslo"}] * 10, lambda _: "a")
        assert (server.wait_until_learnt()["rows_learnt"], server.stop()) == (10, 0)
    bandit = mixture_agents.load(run)
    assert [bandit.learn(log)["rows_learnt"] for log in logs] == [0, 600]
    bandit.save(run)
    assert (commands.steps_of(run), (run / "policy").exists()) == (1210, False)


def test_a_catalogue_ranks_learns_and_is_reported(tmp_path):
    bandit = mixture_agents.Bandit(None, seed=0)
    listed = [{"id": f"item{n}", "price": n} for n in range(6)]
    context = {"query": "warm red coat", "day": "2024-01-31", "candidates": listed}
    for _ in range(4):
        shown = bandit.decide([context] * 50, top_k=2)
        bandit.learn([row | {"reward": row["action"] == "item3"} for row in shown])
    bandit.save(tmp_path)
    assert mixture_agents.load(tmp_path).explain(context)["action"] == "item3"


@pytest.mark.parametrize(
    "flags",
    [
        {"env": "CartPole-v1"},
        {"seeds": [1, 2]},
        {"gin_file": "ppo.gin"},
        {"gin_file": "self_play.gin"},
        {"gin_file": ["mixture.gin", "mixture_ridge.gin"]},
        {"gin_param": "TableExperiment.sub_agents = [@LinearUCBAgent]"},
        {"gin_param": "import tf_agents.bandits.agents.lin_ucb_agent"},
        {"gin_param": "PooledLinearBanditAgent.arm_features = [[1.0]]"},
    ],
    ids=str,
)
def test_other_training_says_what_to_install(flags, tmp_path):
    with pytest.raises(ValueError, match=REMEDY) as refusal:
        mixture_agents.train(tmp_path / "run", **flags)
    assert ("\n" in str(refusal.value), list(tmp_path.iterdir())) == (False, [])


def test_a_misspelt_setting_is_not_blamed_on_the_install(tmp_path):
    with pytest.raises(ValueError, match=r"^KernelBanditAgent has no parameter named 'alpah'\.$"):
        mixture_agents.train(tmp_path, gin_param="KernelBanditAgent.alpah = 1")


@pytest.mark.parametrize("command", ["play", "export"])
def test_other_commands_say_what_to_install(command, tmp_path):
    done = commands.run(command, f"--root_dir={tmp_path}")
    assert (done.returncode, REMEDY in done.stderr, done.stderr.count("\n")) == (1, True, 1)


@pytest.mark.parametrize("name", ["log", "sac"])
def test_a_run_that_tensorflow_wrote_says_what_to_install(name, tmp_path):
    with pytest.raises(ValueError, match=REMEDY):
        mixture_agents.load(archives.unpack(3, name, tmp_path))


def test_tf_agents_classes_say_what_to_install():
    for package, name in [(mixture_agents, "MixtureAgent"), (multi_component, "Component")]:
        with pytest.raises(ImportError, match=REMEDY):
            getattr(package, name)
    for parts in ({"sub_agents": [lambda time_step_spec, action_spec: None]}, {"mixture": dict}):
        with pytest.raises(ValueError, match=REMEDY):
            mixture_agents.Bandit(["a", "b"], **parts)
