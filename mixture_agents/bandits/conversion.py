"""Takes what it can along when a run with a model for each arm becomes one with a catalogue."""

import dataclasses

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import trajectory

from mixture_agents.bandits import arm_encoder, candidate_sets, deciding
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.candidate_sets import CandidateSets
from mixture_agents.bandits.catalogue import Catalogue
from mixture_agents.bandits.catalogue_model import CatalogueModel
from mixture_agents.bandits.model import MixtureModel
from mixture_agents.bandits.models.capabilities import KeepsRows, PerArm
from mixture_agents.bandits.window import Window
from mixture_agents.data.contexts import Available
from mixture_agents.data.encoder import Encoder
from mixture_agents.data.table_format import TableFormat

_BATCH_ROWS = 1024


def teach(
    old: MixtureModel, new: CatalogueModel, arms: Arms, catalogue: Catalogue, encoder: Encoder
) -> int:
    """Trains the new sub-agents on the rows that an old one has kept, and returns how many."""
    stores = (a.stored_rows() for a in old.agent.sub_agents.values() if isinstance(a, KeepsRows))
    if (rows := next(filter(None, stores), None)) is None or not old.has_raw_rewards:
        return 0
    names = np.array(arms.names, object)
    each = _alone(catalogue, names).take(rows.arm)
    for start in range(0, len(rows.arm), _BATCH_ROWS):
        part = slice(start, start + _BATCH_ROWS)
        features = PerArm(rows.features[part], *arm_encoder.encode(encoder, each.take(part))[:2])
        observation = new.time_step(deciding.as_tensors(features)).observation
        reward, weight = (tf.constant(v[part], tf.float32) for v in (rows.reward, rows.weight))
        action = tf.zeros_like(reward, tf.int32)
        steps = trajectory.single_step(observation, action, (), reward, 0 * reward)
        for agent in new.agent.sub_agents.values():
            agent.train(tf.nest.map_structure(lambda leaf: leaf[None], steps), weight[None])
    return len(rows.arm)


def window(earlier: Window, arms: Arms, catalogue: Catalogue, form: TableFormat) -> Window:
    """The same rows, with each one's legal arms as its candidates."""
    if not earlier.outcomes:
        return earlier
    rows, names = earlier.decisions(len(arms.names)), np.array(arms.names, object)
    available = Available([names[legal].tolist() for legal in rows.legal], np.arange(earlier.rows))
    sets = candidate_sets.of_requests(catalogue, None, available, earlier.rows, form)
    action = names[rows.arm]
    rows = dataclasses.replace(rows, arm=sets.places(action, form), candidates=sets, action=action)
    new = Window(is_provisional=True)
    new.add(rows.shortlisted(np.arange(earlier.rows)))
    return new


def _alone(catalogue: Catalogue, names: np.ndarray) -> CandidateSets:
    """A request for each name, with that one candidate."""
    items, count = catalogue.rows_of(names), np.ones(len(names), int)
    return CandidateSets.of_table(names, candidate_sets.of_items(catalogue, items), count)
