"""Stacked regression (Breiman 1996): a mix of the other reward models that can beat the best one.

A model's prediction is a baseline, its mean over the candidates, plus the played one's advantage.
The reward is regressed on all the baselines and all the advantages, from before the models learnt
the row, with no weight below 0. Only the advantages' weights decide which arm is played.
"""

import numpy as np

from mixture_agents.bandits.models.reward_model import Batch, RewardModel

_PRIOR = 10.0  # The precision of each weight, around an equal share.
# Rows fade over this share of the rows so far, but over at most this many rows.
_MEMORY_SHARE, _MOST_MEMORY = 0.3, 20_000
_SWEEPS = 30


class BlendModel(RewardModel):
    """Fits the weights with which the other sub-agents' predictions are blended.

    A batch's `features` are the `[N, 2 * K]` baselines and advantages of all K sub-agents.

    Those of the sub-agents that it does not blend, or that rest, are 0.

    Attributes:
      products: The faded sums of the products of those features and of the reward, which is last.
    """

    builds_on_others = True

    def __init__(self) -> None:
        super().__init__()
        self.products: np.ndarray = np.zeros((1, 1))
        self.rows, self.weight = 0, 0.0
        self.parameters = {"weights": np.zeros(0)}

    def learn(self, batch: Batch) -> None:
        terms, count = np.column_stack([batch.features, batch.reward]), len(batch.reward)
        if gained := (terms.shape[1] - len(self.products)) // 2:  # Sub-agents, which come last.
            ends = np.repeat([len(self.products) // 2, len(self.products) - 1], gained)
            self.products = np.insert(np.insert(self.products, ends, 0, 0), ends, 0, 1)
        self.rows += count
        kept = np.exp(-count / min(_MEMORY_SHARE * self.rows, _MOST_MEMORY))
        self.products = kept * self.products + terms.T @ (terms * batch.weight[:, None])
        self.weight = kept * self.weight + batch.weight.sum()
        self.parameters = {"weights": self._fitted(np.any(batch.features, axis=0))}

    def _fitted(self, is_used: np.ndarray) -> np.ndarray:
        """Both halves of the weights are drawn towards equal shares of 1."""
        half = len(is_used) // 2
        is_used = np.tile(is_used[:half] | is_used[half:], 2)
        used = np.flatnonzero(is_used)
        gram, moment = self.products[np.ix_(used, used)], self.products[used, -1]
        share = np.full(len(used), 2 / max(len(used), 1))
        noise = (self.products[-1, -1] - 2 * share @ moment + share @ gram @ share) / self.weight
        penalty = _PRIOR * max(noise, 1e-9 * self.products[-1, -1] / self.weight, 1e-300)
        weights = np.zeros(len(is_used))
        weights[used] = non_negative(gram + penalty * np.eye(len(used)), moment + penalty * share)
        return weights


def non_negative(gram: np.ndarray, moment: np.ndarray) -> np.ndarray:
    """The `x >= 0` that minimises `x @ gram @ x / 2 - moment @ x`, by principal pivoting."""
    is_free, x = np.ones(len(moment), bool), np.zeros(len(moment))
    for _ in range(_SWEEPS):
        x[:] = 0
        x[is_free] = np.linalg.solve(gram[is_free][:, is_free], moment[is_free])
        wrong = np.where(is_free, x < 0, gram @ x < moment)
        if not wrong.any():
            break
        is_free[np.flatnonzero(wrong)[-1]] ^= True
    return np.maximum(x, 0)
