"""Run as a script, this steps games in two Ray workers, one of which dies."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from mixture_agents.self_play.games.source import Game
from tests.mixture_agents.self_play import scripted
from tests.ray.sessions import finished


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Reads /proc.")
def test_a_lost_workers_games_are_abandoned_and_the_others_go_on(tmp_path):
    status, output = finished(tmp_path, sys.executable, "-m", __name__)
    assert status == 0, output
    assert output.count("replacing worker") == 1
    started, over, seen = json.loads((tmp_path / "seen.json").read_text())
    assert started in ([True, True, False, False], [False, False, True, True])
    assert seen == [0 if is_new else 2 for is_new in started]
    assert over == [not is_new for is_new in started]


if __name__ == "__main__":
    from mixture_agents.self_play.games.remote import RemoteGames
    from multi_component.harness import cluster

    Path("fuse").touch()
    game = Game(f"{scripted.NAME}:Skirmish", {"fuse": str(Path("fuse").resolve())})
    with cluster.connected(None):
        games = RemoteGames(game, 4, [0], 2, print)
        games.reset()
        _, second, third = (games.step((np.ones((4, 4, 2), int),)) for _ in range(3))
        games.close()
    metadata = second.started, third.over, second.observation[0]["observation"][:, 0, 0]
    Path("seen.json").write_text(json.dumps([fact.tolist() for fact in metadata]))
