"""The two installs go on with each other's runs. Here the light one is the full one, blinded."""

import pytest

import mixture_agents
from multi_component import installs
from tests.light import commands
from tests.stored import archives

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not installs.is_full(), reason="It needs both installs."),
]


def test_each_goes_on_with_what_the_other_trained_and_learns_the_same(tmp_path):
    logs = [commands.write_log(tmp_path / f"{n}.csv", n) for n in (0, 1)]
    one, other = tmp_path / "full first", tmp_path / "light first"
    mixture_agents.train(one, log=logs[0])
    commands.output_of("train", f"--root_dir={one}", "--resume", f"--log={logs[1]}")
    commands.output_of("train", f"--root_dir={other}", f"--log={logs[0]}")
    mixture_agents.train(other, resume=True, log=logs[1])
    assert [(run / "policy").exists() for run in (one, other)] == [False, True]
    versions = [
        mixture_agents.load(run).decide({"x": 0.9, "city": "Oslo"})["policy_version"]
        for run in (one, other)
    ]
    assert versions[0] == versions[1]
    assert (versions[0][:6], commands.greedy_actions(other)) == ("v1200-", ["a", "b"])


def test_an_old_run_that_the_full_install_has_saved_again_goes_back_and_forth(tmp_path):
    """Its settings still name TF-Agents' classes."""
    mixture_agents.load(run := archives.unpack(3, "kernel", tmp_path)).save(run, export=False)
    steps = commands.steps_of(run)
    commands.output_of("train", f"--root_dir={run}", "--resume", "--steps=1")
    assert mixture_agents.train(run, resume=True)["environment_steps"] == steps
