"""Players that search: with a bot's policy and value, or with random playouts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.self_play.bots.players import Player
from mixture_agents.self_play.games.batch import GameBatch
from mixture_agents.self_play.search.search import Guide, Search


def search_in(games: GameBatch, generator: np.random.Generator) -> Search:
    return Search(games.simulator(generator), games.roster, generator)


def guided_player(
    guides: Sequence[Guide], games: GameBatch, simulations: int, generator: np.random.Generator
) -> Player:
    search = search_in(games, generator)
    return lambda request: (
        search.run(list(map(games.position, request.games)), guides, simulations).action
    )


def playout_player(games: GameBatch, simulations: int, generator: np.random.Generator) -> Player:
    search = search_in(games, generator)
    return lambda request: (
        search.run(
            list(map(games.position, request.games)), None, simulations, explores=True
        ).action
    )


def as_guide(forecast: Callable[[Any], Sequence[tf.Tensor]], observation_spec: Any) -> Guide:
    """Traces a function of `[N, ...]` observations once, and calls it with arrays."""
    specs = tf.nest.flatten(observation_spec)
    graph = tf.function(
        lambda *leaves: forecast(tf.nest.pack_sequence_as(observation_spec, leaves)),
        autograph=False,
    ).get_concrete_function(*(tf.TensorSpec([None, *own.shape], own.dtype) for own in specs))

    def guide(observation: Any) -> tuple[np.ndarray, np.ndarray]:
        leaves = zip(tf.nest.flatten(observation), specs, strict=True)
        priors, values = graph(*(tf.constant(leaf, spec.dtype) for leaf, spec in leaves))
        return priors.numpy(), values.numpy()

    return guide
