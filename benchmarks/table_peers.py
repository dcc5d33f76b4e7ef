"""What a careful user might write in the place of our bandit, for the replay of real tables.

Each peer gets the table's numbers as ranks, its categories as indicators and its text as hashed
words. The ranks and the categories come from the whole table, which a live bandit could not know.
"""

import re
import zlib

import numpy as np
import pandas as pd

_WORD_BUCKETS, _MOST_CATEGORIES = 128, 50


class Features:
    def __init__(self, contexts):
        self.known = {}
        for name, cells in contexts.items():
            if pd.api.types.is_numeric_dtype(cells):
                self.known[name] = np.sort(cells.dropna().to_numpy(float))
            else:
                values = cells.fillna("").unique()
                self.known[name] = list(values) if len(values) <= _MOST_CATEGORIES else None

    def __call__(self, contexts):
        parts = [np.ones((len(contexts), 1))]
        for name, known in self.known.items():
            cells = contexts[name]
            if isinstance(known, np.ndarray):
                places = sum(known.searchsorted(cells, side) for side in ("left", "right"))
                parts.append(np.where(cells.isna(), 0, places / len(known) - 1)[:, None])
            elif known:
                parts.append(cells.fillna("").to_numpy(object)[:, None] == np.array(known, object))
            else:
                parts.append(np.array([_words(text) for text in cells.fillna("")]))
        return np.hstack(parts, dtype=float)


def _words(text):
    buckets = np.zeros(_WORD_BUCKETS)
    buckets[[zlib.crc32(w.encode()) % _WORD_BUCKETS for w in re.findall(r"\w+", text.lower())]] = 1
    return buckets / max(buckets.sum(), 1) ** 0.5


class Peer:
    def __init__(self, table, seed):
        self.arms, self.features = len(table.arms), Features(table.contexts)
        self.rng, self.rewards = np.random.default_rng(seed), np.zeros(0)

    def best(self, scores):
        """Ties are broken at random."""
        return np.argmax(scores + 1e-9 * self.rng.random(scores.shape), axis=1)

    def units(self, rewards):
        """Takes in rewards, and returns the mean and the std of all so far."""
        self.rewards = np.append(self.rewards, rewards)
        return self.rewards.mean(), self.rewards.std() or 1.0


class LinUcb(Peer):
    """Alpha 1, penalty 10, on standardised rewards."""

    def __init__(self, table, seed):
        super().__init__(table, seed)
        size = self.encode(table.contexts[:1]).shape[1]
        self.gram = np.tile(10 * np.eye(size), (self.arms, 1, 1))
        self.sums, self.weights = np.zeros((2, self.arms, size)), np.zeros((self.arms, size))
        self.inverse = np.linalg.inv(self.gram)

    def encode(self, contexts):
        return self.features(contexts)

    def decide(self, contexts):
        x = self.x = self.encode(contexts)
        return self.best(x @ self.weights.T + np.sqrt((x @ self.inverse * x).sum(axis=2)).T)

    def learn(self, contexts, arms, rewards):
        for arm in np.unique(arms):
            x = self.x[arms == arm]
            self.gram[arm] += x.T @ x
            self.sums[:, arm] += rewards[arms == arm] @ x, x.sum(axis=0)
            self.inverse[arm] = np.linalg.inv(self.gram[arm])
        mean, std = self.units(rewards)
        self.weights = (self.inverse @ (self.sums[0] - mean * self.sums[1])[..., None])[
            ..., 0
        ] / std


class Ucb(LinUcb):
    """The same with no context."""

    def encode(self, contexts):
        return np.ones((len(contexts), 1))


class LightGbm(Peer):
    """A model for each arm, refitted as the rows grow by a fifth; epsilon `sqrt(2 arms / rows)`."""

    def __init__(self, table, seed):
        super().__init__(table, seed)
        self.x, self.played, self.models, self.fitted = [], np.zeros(0, int), {}, 0

    def decide(self, contexts):
        self.x.append(x := self.features(contexts))
        scores = np.full((len(x), self.arms), self.rewards.mean() if len(self.rewards) else 0.0)
        for arm, model in self.models.items():
            scores[:, arm] = model.predict(x, num_threads=1)
        explores = self.rng.random(len(x)) < (2 * self.arms / max(len(self.rewards), 1)) ** 0.5
        return np.where(explores, self.rng.integers(self.arms, size=len(x)), self.best(scores))

    def learn(self, contexts, arms, rewards):
        import lightgbm

        self.units(rewards)
        self.played = np.append(self.played, arms)
        if len(self.played) >= 1.2 * self.fitted:
            x, self.fitted = np.vstack(self.x), len(self.played)
            settings = {"num_leaves": 15, "min_data_in_leaf": 10, "num_threads": 1, "verbosity": -1}
            for arm in np.flatnonzero(np.bincount(self.played) >= 2):
                rows = lightgbm.Dataset(x[self.played == arm], self.rewards[self.played == arm])
                self.models[arm] = lightgbm.train(settings, rows, 50)


class VowpalWabbit(Peer):
    """`--cb_explore_adf -q ua --squarecb --gamma_scale 100 -l 0.1`, with costs from 0 to 1."""

    def __init__(self, table, seed):
        import vowpalwabbit

        super().__init__(table, seed)
        options = "--cb_explore_adf -q ua --squarecb --gamma_scale 100 -l 0.1"
        self.model, self.high = vowpalwabbit.Workspace(options, quiet=True), table.rewards.max()
        self.span, self.lines = np.ptp(table.rewards), [f"|a arm{a}" for a in range(self.arms)]

    def decide(self, contexts):
        rows = self.features(contexts)
        self.shared = [
            "shared |u " + " ".join(f"{i}:{x[i]:.4g}" for i in np.flatnonzero(x)) for x in rows
        ]
        self.chances = np.array([self.model.predict([line, *self.lines]) for line in self.shared])
        edges = self.chances.cumsum(axis=1)
        return np.argmax(edges > self.rng.random((len(rows), 1)) * edges[:, -1:], axis=1)

    def learn(self, contexts, arms, rewards):
        for shared, chances, arm, reward in zip(
            self.shared, self.chances, arms, rewards, strict=True
        ):
            lines = list(self.lines)
            lines[arm] = f"0:{(self.high - reward) / self.span}:{chances[arm]} {lines[arm]}"
            self.model.learn([shared, *lines])


PEERS = {"ucb": Ucb, "linucb": LinUcb, "lightgbm": LightGbm, "vowpal": VowpalWabbit}
