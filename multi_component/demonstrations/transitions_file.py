"""Reads a table that has a row for each transition, and checks that its episodes are whole."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from multi_component.demonstrations import fitting
from multi_component.demonstrations.columns import Columns, Table
from multi_component.demonstrations.fitting import Place, Spaces
from multi_component.demonstrations.steps import Steps, rows
from multi_component.errors import UserError
from multi_component.policies.observations import split_mask

_OBSERVATION = ("observation", "observations", "obs", "state", "states")
_NEXT = (*(f"next_{n}" for n in _OBSERVATION), "new_obs", "obs_next", "next")
_ACTION = ("action", "actions", "act", "")
_REWARD = ("reward", "rewards", "rew")
_TERMINATED = ("terminated", "terminateds", "termination", "terminations", "terminal", "terminals")
_TRUNCATED = ("truncated", "truncateds", "truncation", "truncations", "timeout", "timeouts")
_DONE, _EPISODE = ("done", "dones"), ("episode", "episode_id", "episode_index")
_STEP = ("step", "step_id", "step_index", "timestep")
HEADER_NAMES = (*_ACTION[:-1], *_REWARD, *_TERMINATED, *_DONE, *_EPISODE)


def read(table: Table, spaces: Spaces, log: Callable[[str], None]) -> Steps:
    if not table.rows:
        raise UserError(f"{table.source} has no rows.")
    columns = Columns(table)
    observation = columns.nest(spaces.observation, (*_OBSERVATION, ""), needed=True)
    action = columns.nest(spaces.action, _ACTION, needed=True)
    reward = columns.number(_REWARD)
    terminated, ends = _ends(columns, table, reward is not None, log)
    following = columns.nest(spaces.observation, _NEXT, needed=False, excused=terminated)
    if following is not None:
        _check_chained(observation, following, ends, columns.place)
    if unused := [repr(name) for name in columns.unused() if name]:
        log(f"Warning: {table.source} has columns that are not used: {', '.join(unused[:20])}.")
    final = rows(observation if following is None else following, ends)
    steps = Steps(observation, action, action, reward, terminated, ends, final)
    steps = fitting.fitted(steps, spaces, columns.place, log)
    if following is None and reward is not None and (cut := ends & ~terminated).any():
        log(
            f"{table.source} has no next_observation, so the last row of each of its "
            f"{cut.sum():,} truncated episodes serves only as that."
        )
        return _without(steps, cut, table)
    return steps


def _ends(
    columns: Columns, table: Table, has_rewards: bool, log: Callable[[str], None]
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows terminate an episode, and which end one in any way."""
    terminated, truncated, done = (_flags(columns, n) for n in (_TERMINATED, _TRUNCATED, _DONE))
    stated = [own for own in (terminated, truncated, done) if own is not None]
    episode, step = columns.text(_EPISODE), columns.number(_STEP)
    if not stated and episode is None and step is None and has_rewards:
        raise UserError(
            f"{table.source} has rewards, and does not say where episodes end: add the columns "
            "terminated and truncated."
        )
    ends = np.any(stated, 0) if stated else _implied_ends(episode, step, table.rows)
    _check_order(ends, episode, step, columns.place)
    if terminated is None:
        terminated = ends.copy() if truncated is None else ends & ~truncated
        if has_rewards and truncated is None:
            log(f"{table.source} has no column truncated, so no episode ends at a time limit.")
    if not ends[-1] and has_rewards:
        log(f"Warning: {columns.place(table.rows - 1)}: the last episode is cut off there.")
    ends[-1] = True
    return terminated, ends


def _flags(columns: Columns, names: tuple[str, ...]) -> np.ndarray | None:
    if (values := columns.number(names)) is None:
        return None
    _refuse(~np.isin(values, (0, 1)), columns.place, f"{names[0]} must be true or false")
    return values == 1


def _implied_ends(episode: Any, step: Any, count: int) -> np.ndarray:
    if episode is not None:
        return np.append(episode[1:] != episode[:-1], True)
    return np.append(np.zeros(count - 1, bool) if step is None else step[1:] == step[0], True)


def _check_order(ends: np.ndarray, episode: Any, step: Any, place: Place) -> None:
    """An episode's id may come again after a restart, as when two recordings are joined."""
    goes_on, restarts = np.append(False, ~ends[:-1]), np.zeros(len(ends), bool)
    order = "Keep each episode's rows together and in order, and end it as terminated or truncated"
    if episode is not None:
        is_same = episode == np.roll(episode, 1)
        _refuse(goes_on & ~is_same, place, f"an episode starts before the last has ended. {order}")
    if step is not None:
        rises, restarts = step == np.roll(step, 1) + 1, step <= np.roll(step, 1)
        _refuse(goes_on & ~rises, place, f"its step does not follow the row before. {order}")
    if episode is not None:
        lingers = np.append(False, ends[:-1]) & is_same & ~restarts
        _refuse(lingers, place, f"its episode has already ended. {order}")


def _check_chained(observation: Any, following: Any, ends: np.ndarray, place: Place) -> None:
    pairs = zip(*(tf.nest.flatten(split_mask(n)[0]) for n in (observation, following)), strict=True)
    for now, after in pairs:
        differs = ~np.isclose(now[1:], after[:-1], 1e-4, 1e-6).all(tuple(range(1, now.ndim)))
        _refuse(
            np.append(False, differs & ~ends[:-1]),
            place,
            "its observation is not the next_observation of the row before, so rows are missing "
            "or out of order. If an episode was cut off there, mark that row as truncated",
        )


def _without(steps: Steps, cut: np.ndarray, table: Table) -> Steps:
    """The row before each one that is `cut` then ends its episode, unless there is none."""
    if cut.all():
        raise UserError(f"{table.source} has no two rows of one episode: add next_observation.")
    is_alone = cut & np.roll(steps.ends, 1)
    final = rows(steps.final_observation, ~is_alone[steps.ends])
    steps = steps._replace(ends=steps.ends | np.roll(cut & ~is_alone, -1), final_observation=())
    return rows(steps, ~cut)._replace(final_observation=final)


def _refuse(flagged: np.ndarray, place: Place, fault: str) -> None:
    if flagged.any():
        raise UserError(f"{place(int(flagged.argmax()))}: {fault}.")
