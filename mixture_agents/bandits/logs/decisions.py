"""Decides for each row of a file, and writes the rows out as a log that lacks only rewards."""

import contextlib
import csv
import dataclasses
import functools
import gzip
import hashlib
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.logs import ledger
from mixture_agents.bandits.table_export import Advice, Shipped
from mixture_agents.data import table_format
from mixture_agents.data.stream import Chunk, Stream
from mixture_agents.data.table import Table
from mixture_agents.data.table_format import ACTION, AGENT, DECISION, PROPENSITY, REWARD, VERSION
from mixture_agents.mixture import routing
from multi_component import seeding
from multi_component.errors import UserError
from multi_component.harness import commands, config, storage
from multi_component.harness.run_directory import RunDirectory
from multi_component.harness.settings import Problem

_ADDED = (ACTION, PROPENSITY, AGENT, DECISION, VERSION)
_NUMBER = r"[-+][\d.,]*\d(?:[eE][-+]?\d+)?"
_RUNS_AS_A_FORMULA = re.compile(f"(?!{_NUMBER}$){table_format.FORMULA}")


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `mixture-predict`. With no `floor` it is the run's; with no `seed`, fresh."""

    data: Path
    output: Path
    greedy: bool = False
    floor: float | None = None
    seed: int | None = None


def decide(run: RunDirectory, bindings: Sequence[str], request: Request) -> int:
    """Writes the output, whole or not at all, and returns its number of rows."""
    _check(request)
    exported = run.exported()
    config.parse([str(run.config)], bindings, {})
    policy = Shipped(exported)
    columns = policy.encoder.columns
    with contextlib.closing(Stream(request.data, list(columns), columns, policy.arms)) as stream:
        stream.settle(columns)
        kept = _kept_columns(stream, list(columns))
        decider = _Decider(policy, request, stream.form.decimal_separator)
        width = max(policy.encoder.width, len(policy.arms.names))
        chunks = stream.map(functools.partial(_read, stream, policy.arms, kept), width)
        opener: Any = gzip.open if request.output.suffix.lower() == ".gz" else open
        request.output.parent.mkdir(parents=True, exist_ok=True)
        with (
            storage.committing(request.output) as partial,
            opener(partial, "wt", encoding=stream.form.encoding, newline="") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(map(as_text, [*(stream.cells.names[i] for i in kept), *_ADDED]))
            for cells, contexts, legal in chunks:
                writer.writerows(zip(*cells, *decider(contexts, legal), strict=True))
    return stream.rows


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running the cell. Our readers take the quote off again."""
    return "'" + cell if _RUNS_AS_A_FORMULA.match(cell) else cell


def _check(request: Request) -> None:
    output = request.output
    if output.exists() and not output.is_file():
        raise UserError(f"--output must be a file, and {output} is not one.")
    if output.exists() and request.data.exists() and output.samefile(request.data):
        raise UserError("--output is the same file as --data, which it would replace.")
    if {".parquet", ".pq", ".json", ".jsonl", ".vw", ".xlsx"} & set(output.suffixes[-2:]):
        raise UserError("--output is written as CSV: end its name with .csv or .csv.gz.")
    if request.floor is not None and (request.greedy or not 0 <= request.floor <= 1):
        raise UserError(
            "--exploration_floor is a chance from 0 to 1, and has no use with --greedy."
        )


def _kept_columns(stream: Stream, features: list[str]) -> list[int]:
    """All but those of an earlier decision, whose reward would pass for this one's."""
    problem = Problem()
    earlier = filter(None, [*_ADDED, REWARD, problem.action, problem.reward, problem.propensity])
    folded = set(map(table_format.fold, earlier))
    stale = {i for i, name in enumerate(stream.cells.names) if table_format.fold(name) in folded}
    for name in features:
        if stream.sample.position(name) in stale:
            raise UserError(f"The run has a feature named {name!r}, which a log needs for itself.")
    if stale and stream.cells.offers is None:
        names = ", ".join(stream.cells.names[index] for index in sorted(stale))
        commands.log(f"Left out, as an earlier decision's: {names}")
    return [index for index in range(len(stream.cells.names)) if index not in stale]


class _Decider:
    """Makes the added columns. Equal requests with a seed get equal decisions and ids."""

    def __init__(self, policy: Shipped, request: Request, decimal_separator: str) -> None:
        self._policy, self._greedy, self._point = policy, request.greedy, decimal_separator
        self._floor = policy.metadata["serving_floor"] if request.floor is None else request.floor
        seed = secrets.randbits(128) if request.seed is None else request.seed
        seeding.seed_everything(seed)
        self._seeds = seeding.SeedStream()
        identity = [seed, policy.metadata[VERSION], self._floor, request.greedy]
        self._digest = hashlib.sha256(repr(identity).encode())
        with request.data.open("rb") as file:
            while block := file.read(1 << 20):
                self._digest.update(block)

    def __call__(self, contexts: Table, legal: np.ndarray) -> list[Any]:
        batches = self._policy.advise(contexts, legal, self._seeds)
        parts = [self._choose(advice, legal[rows]) for rows, advice in batches]
        agent, arm, propensity = map(np.concatenate, zip(*parts, strict=True))
        self._digest.update(b"next chunk")
        return [
            np.array(list(map(as_text, self._policy.arms.names)), object)[arm],
            [f"{chance:.6g}".replace(".", self._point) for chance in propensity.tolist()],
            agent.tolist(),
            ledger.decision_ids(self._digest.digest(), len(arm)),
            [self._policy.metadata[VERSION]] * len(arm),
        ]

    def _choose(self, advice: Advice, legal: np.ndarray) -> tuple[tf.Tensor, ...]:
        if not self._greedy:
            state = (tf.unstack(advice.exploring, axis=1), advice.probabilities, legal, self._floor)
            decision = routing.decide(*state, self._seeds())
            return decision.choice, decision.action, decision.propensity
        agent = routing.vote(advice.greedy, advice.probabilities)
        return agent, tf.gather(advice.greedy, agent, batch_dims=1), tf.ones_like(agent, tf.float32)


def _read(stream: Stream, arms: Arms, kept: list[int], chunk: Chunk) -> tuple[Any, ...]:
    """The cells to write back, the contexts and the legal arms."""
    legal = stream.offered(chunk, arms)
    if stream.available is not None:
        name, none = table_format.AVAILABLE, legal.sum(axis=1) == 0
        chunk.reader.refuse(stream.available, name, none, lambda _: "the run knows none of them")
    return [_cells(stream, chunk, index) for index in kept], stream.contexts(chunk), legal


def _cells(stream: Stream, chunk: Chunk, index: int) -> np.ndarray:
    """A column as it will read back: in the run's decimal separator, and with its arms' names."""
    column = chunk.reader.text(index, "")
    texts = column.distinct.tolist()
    if index == stream.available:
        texts = [table_format.AVAILABLE_SEPARATOR.join(stream.listed(text)) for text in texts]
    elif index in stream.cells.typed:
        texts = [text.replace(".", stream.form.decimal_separator) for text in texts]
    return np.array(list(map(as_text, texts)), object)[column.codes]
