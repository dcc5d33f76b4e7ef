"""Files of transitions and Minari data sets, as users save them."""

import json

import gymnasium
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces

from benchmarks.tools.inventory import Inventory, reorder
from mixture_agents.api import transitions
from multi_component import GymnasiumEnvironment
from multi_component.demonstrations import reading, recording, steps
from multi_component.demonstrations.fitting import Spaces
from multi_component.environments.spaces import spec_of
from multi_component.errors import UserError
from multi_component.harness import sources
from multi_component.harness.experiment import Setup
from multi_component.harness.settings import Problem

CHOICE = spaces.Discrete(3)
PLAIN = Spaces(spec_of(spaces.Box(-9, 9, (2,))), spec_of(CHOICE))
SHOP = Spaces(spec_of(Inventory.observation_space), spec_of(Inventory.action_space))
HEADER = "episode,obs_0,obs_1,action,reward,next_obs_0,next_obs_1,terminated,truncated"
ROWS = ["a,0,1,2,0.5,2,3,0,0", "a,2,3,0,1.5,4,5,1,0", "b,6,7,1,-1,8,9,false,True"]


def read(path, own=PLAIN, said=None):
    log = (said if said is not None else []).append
    setup = Setup(Problem(), 0, 0, log=log, open_table=transitions.opened)
    return reading.read(sources.demonstrations(str(path)), own, setup)


def csv(folder, *lines):
    (path := folder / "log.csv").write_text("\n".join(lines))
    return path


def assert_same(one, other):
    tf.nest.map_structure(np.testing.assert_array_equal, one, other)


def test_a_file_becomes_a_trajectory_with_a_boundary_after_each_episode(tmp_path):
    said = []
    found = read(csv(tmp_path, HEADER, *ROWS), said=said)
    assert (found.summary(), said) == ({"episodes": 2, "steps": 3, "mean_return": 0.5}, [])
    rows = found.trajectory()
    assert rows.step_type.tolist() == [0, 1, 2, 0, 2]
    assert rows.observation[:, 0].tolist() == [0, 2, 4, 6, 8]
    assert rows.reward.tolist() == [0.5, 1.5, 0, -1, 0]
    assert rows.discount.tolist() == [1, 0, 1, 1, 1]  # A time limit bootstraps.


@pytest.mark.parametrize(
    "second, fault",
    [
        ("a,2,3,3,1.5,4,5,1,0", "row 2: action is 3, and its space is from 0 to 2"),
        ("a,2,3,0.5,1.5,4,5,1,0", "row 2: action must be a whole number"),
        ("a,2,,0,1.5,4,5,1,0", "'obs_1', row 2: it is empty"),
        ("a,2,3,0,NaN,4,5,1,0", "'reward', row 2"),
        ("a,2,3,left,1.5,4,5,1,0", "'action', row 2: it must have 1 finite number; got 'left'"),
        ("a,2,3,0,(1.5),4,5,1,0", "'reward', row 2: .* Save the column as plain numbers"),
        ("a,2,3,0,1.5,4,5,2,0", "row 2: terminated must be true or false"),
        ("a,2,4,0,1.5,4,5,1,0", "row 2: its observation is not the next_observation"),
        ("a,2,3,0,1.5,4,5,0,0", "row 3: an episode starts before the last has ended"),
        ("b,2,3,0,1.5,4,5,1,0", "row 2: an episode starts before"),
    ],
)
def test_a_bad_row_is_named(second, fault, tmp_path):
    with pytest.raises(UserError, match=fault):
        read(csv(tmp_path, HEADER, ROWS[0], second, ROWS[2]))


@pytest.mark.parametrize(
    "lines, fault",
    [
        (["obs_0,obs_1,obs_2,action", "1,2,3,0"], "needs the columns 'observation_0' to"),
        (["obs,action", '"[1, 2]",0', '"[1, 2, 3]",0'], "row 2: it must have 2 finite"),
        (["obs_0,obs_1,action,reward", "1,2,0,1"], "does not say where episodes end"),
        (["step,obs_0,obs_1,action", "0,1,2,0", "2,1,2,0"], "row 2: its step does not follow"),
    ],
)
def test_a_file_of_another_shape_is_refused(lines, fault, tmp_path):
    with pytest.raises(UserError, match=fault):
        read(csv(tmp_path, *lines))


def test_without_next_observations_a_truncated_episode_loses_its_last_action(tmp_path):
    said, rows = [], ["[0. 1.],2,1,0,0,x", "[2. 3.],0,2,0,1,x", "[4. 5.],1,4,1,0,x"]
    found = read(csv(tmp_path, "state,action,reward,terminal,timeout,note", *rows), said=said)
    assert (found.reward.tolist(), found.terminated.tolist()) == ([1, 4], [False, True])
    assert found.next_observation[0].tolist() == [2, 3]
    assert "not used: 'note'" in said[0] and "1 truncated episodes" in said[1]


def test_a_mask_is_obeyed_or_missed(tmp_path):
    seen = {"observation": PLAIN.observation, "legal_actions": spec_of(spaces.MultiBinary(3))}
    masked, said = Spaces(seen, PLAIN.action), []
    with pytest.raises(UserError, match="row 1: the mask forbids the action 2"):
        read(csv(tmp_path, "obs,action_mask,action", "[1 2],[1 1 0],2"), masked)
    assert read(csv(tmp_path, "obs,action", "[1 2],2"), masked, said).reward is None
    assert "all count as legal" in said[0]


def shop_episode(env, seed):
    seen, actions, rewards = [env.reset(seed=seed)[0]], [], []
    for _ in range(56):
        actions.append(reorder(seen[-1]))
        observation, reward, *_ = env.step(actions[-1])
        seen, rewards = [*seen, observation], [*rewards, reward]
    return steps.episode(steps.stacked(seen), np.array(actions), rewards, False)


@pytest.fixture(scope="module")
def shop():
    return [shop_episode(Inventory(), seed) for seed in (0, 1)]


@pytest.mark.parametrize("suffix", sources.RECORDING_FORMATS)
def test_a_recording_is_read_back(suffix, shop, tmp_path):
    recording.write(path := tmp_path / f"log{suffix}", shop)
    assert_same(read(path, SHOP), steps.joined(shop))
    with pytest.raises(UserError, match="exists"):
        sources.recording(str(path))


def test_a_folder_of_recordings_of_images_is_one_log(tmp_path):
    image = Spaces(spec_of(spaces.Box(0, 255, (8, 8), np.uint8)), PLAIN.action)
    frames = np.arange(128, dtype=np.uint8).reshape(2, 8, 8)
    episode = steps.episode(frames, np.array([1]), [2], True)
    for name in "ab":
        recording.write(tmp_path / f"{name}.parquet", [episode])
    assert_same(read(tmp_path, image), steps.joined([episode, episode]))


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "xlsx"])
def test_a_dict_observation_as_pandas_saves_it(suffix, shop, tmp_path):
    whole, path = steps.joined(shop), tmp_path / f"log.{suffix}"
    frame = pd.DataFrame({"action": whole.action, "reward": whole.reward, "truncated": whole.ends})
    for name, nest in (("obs", whole.observation), ("next_obs", whole.next_observation)):
        frame[name] = pd.DataFrame({key: own.tolist() for key, own in nest.items()}).to_dict(
            "records"
        )
    if suffix == "xlsx":
        pd.json_normalize(frame.to_dict("records")).to_excel(path, index=False)
    elif suffix == "jsonl":
        path.write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    else:
        frame.to_parquet(path)
    assert_same(read(path, SHOP), whole)


def minari_set(name, env, episodes):
    minari = pytest.importorskip("minari")
    buffers = [minari.data_collector.EpisodeBuffer(**own) for own in episodes]
    given = {"observation_space": env.observation_space, "action_space": env.action_space}
    minari.create_dataset_from_buffers(name, buffers, **given)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_data_set_by_its_id(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    stored = [
        {"observations": own.trajectory().observation, "actions": own.action}
        | {"rewards": own.reward, "terminations": own.terminated, "truncations": own.ends}
        for own in shop
    ]
    minari_set("shop/rule-v0", Inventory, stored)
    assert_same(read("shop/rule-v0", SHOP), steps.joined(shop))
    with pytest.raises(UserError, match="episode 0: its observations have the shape"):
        read("shop/rule-v0")
    stored[1]["actions"] = np.where(np.arange(56) == 7, 9, 0)
    minari_set("shop/broken-v0", Inventory, stored)
    with pytest.raises(UserError, match="episode 1, step 7: action is 9"):
        read(tmp_path / "shop/broken-v0", SHOP)
    with pytest.raises(UserError, match="minari download shop/other-v0"):
        read("shop/other-v0")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_data_set_has_its_masks_in_its_infos(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gymnasium.make(name := next(own for own in gymnasium.registry if own.startswith("Taxi")))
    start, info = env.reset(seed=0)
    masks = np.stack([info["action_mask"]] * 2)
    episode = {"observations": np.array([start] * 2), "actions": masks[:1].argmax(1)}
    episode |= {"rewards": [1], "terminations": [True], "truncations": [False]}
    minari_set("taxi-v0", env, [episode | {"infos": {"action_mask": masks}}])
    ours = GymnasiumEnvironment(name)
    found = read("taxi-v0", Spaces(ours.observation_spec(), ours.action_spec()))
    assert found.observation["legal_actions"].tolist() == masks[:1].tolist()


def test_a_minari_data_set_may_not_name_code_to_run(tmp_path):
    pytest.importorskip("minari")
    (tmp_path / "metadata.json").write_text('{"env_spec": "{}"}')
    with pytest.raises(UserError, match="does not state its spaces"):
        read(tmp_path)
