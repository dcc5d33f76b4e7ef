"""Reads an opponent's name. It needs no TensorFlow, so a refusal is quick."""

from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory

# What the N of `KIND:N` counts, its default, its least and its most.
_COUNTED = {"mcts": ("simulations", 100, 2, 10**6), "exploiter": ("moves", 3 * 10**6, 1000, 10**9)}


def parse_opponent(name: str) -> tuple[str, int]:
    """The kind, which is random, mcts, exploiter, run or script; and the N of `KIND:N`."""
    kind, colon, count = (part.strip() for part in name.lower().partition(":"))
    if kind == "random" and not colon:
        return kind, 0
    if kind in _COUNTED:
        unit, default, least, most = _COUNTED[kind]
        if colon and not (count.isdecimal() and least <= int(count) <= most):
            raise UserError(f"{kind}:N takes {least:,} to {most:,} {unit}; got {name}.")
        return kind, int(count or default)
    if RunDirectory(name).root.is_dir():
        return "run", 0
    if colon and kind and name.rpartition(":")[2].isidentifier():
        return "script", 0
    raise UserError(
        f"An opponent is random, mcts, mcts:N, exploiter, MODULE:FUNCTION or a run; {name} is "
        "none of them."
    )
