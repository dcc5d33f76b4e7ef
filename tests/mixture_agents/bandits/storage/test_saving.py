"""A save that fails loses nothing, and can be tried again."""

import errno
import os

import pytest

import mixture_agents
from mixture_agents import Bandit, RidgeBanditAgent
from multi_component.harness import export
from tests.multi_component.harness.test_replacement import contents


@pytest.mark.slow
def test_a_full_disk_leaves_a_run_that_opens(tmp_path, mocker):
    def full_disk():
        error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return mocker.mock_module.patch.object(export.PolicySaver, "save", side_effect=error)

    old, new = (Bandit(arms, sub_agents=[RidgeBanditAgent]) for arms in (["a", "b"], [1, 2]))
    with full_disk(), pytest.raises(OSError, match="No space"):
        old.save(tmp_path)
    old.save(tmp_path)  # The checkpoint that it left is its own.
    before = contents(tmp_path)
    with full_disk(), pytest.raises(ValueError, match="The old run is as it was"):
        new.save(tmp_path, force=True)
    assert contents(tmp_path) == before
    new.save(tmp_path, force=True)
    assert mixture_agents.load(tmp_path).arms == [1, 2]
