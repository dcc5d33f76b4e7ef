"""What a practitioner might use instead, behind the interface of `benchmarks/traffic.py`."""

import types

import numpy as np
import pandas as pd

from benchmarks import table_peers

FLOOR = 0.05


class Peer:
    def __init__(self, arms, seed):
        self.arms, self.rng = np.array(arms), np.random.default_rng(seed)
        self.units = {}

    def standardised(self, name, values):
        """By the first round. A long tail becomes a logarithm first."""
        if name not in self.units:
            is_skewed = values.min() >= 0 and values.mean() > 1.3 * np.median(values)
            first = np.log1p(values) if is_skewed else values
            self.units[name] = is_skewed, first.mean(), first.std() or 1.0
        is_skewed, mean, std = self.units[name]
        return ((np.log1p(values) if is_skewed else values) - mean) / std


class Thompson(Peer):
    """No context and no floor. Beta posteriors while rewards are 0 or 1, else Gaussian ones."""

    def __init__(self, arms, seed):
        super().__init__(arms, seed)
        self.sums, self.binary = np.zeros((3, len(arms))), True

    def predict(self, contexts):
        return np.tile(self.sums[1] / np.maximum(self.sums[0], 1), (_rows(contexts), 1))

    def decide(self, contexts):
        (count, total, squares), shape = self.sums, (_rows(contexts), len(self.arms))
        if self.binary:
            return self.rng.beta(1 + total, 1 + count - total, shape).argmax(axis=1)
        means = self.predict(contexts)
        variance = (squares - total * means[0]).sum() / count.sum()
        return self.rng.normal(means, np.sqrt(variance / (count + 1e-3))).argmax(axis=1)

    def learn(self, contexts, arms, rewards):
        self.binary &= bool(np.isin(rewards, (0, 1)).all())
        self.sums += [np.bincount(arms, rewards**power, len(self.arms)) for power in range(3)]


class LightGbm(Peer):
    """One model with the arm as a category, refitted whenever the rows have grown by a fifth."""

    def __init__(self, arms, seed):
        super().__init__(arms, seed)
        self.codes, self.rows, self.rewards, self.fitted, self.model = {}, [], [], 0, None

    def predict(self, contexts):
        x, arms = self._encode(contexts), len(self.arms)
        every = np.column_stack([np.tile(np.arange(arms), len(x)), np.repeat(x, arms, axis=0)])
        return self.model.predict(every, num_threads=1).reshape(len(x), arms)

    def decide(self, contexts):
        random = self.rng.integers(len(self.arms), size=_rows(contexts))
        if self.model is None:
            return random
        scores = self.predict(contexts)
        best = (self.rng.random(scores.shape) * (scores == scores.max(1, keepdims=True))).argmax(1)
        return np.where(self.rng.random(len(random)) < FLOOR, random, best)

    def learn(self, contexts, arms, rewards):
        import lightgbm

        self.rows.append(np.column_stack([arms, self._encode(contexts)]))
        self.rewards.append(rewards)
        if (count := sum(map(len, self.rewards))) >= 1.2 * self.fitted:
            text = [1 + i for i, values in enumerate(contexts.values()) if values.dtype.kind == "U"]
            table = (np.concatenate(self.rows), np.concatenate(self.rewards))
            data = lightgbm.Dataset(*table, categorical_feature=[0, *text])
            settings = {"learning_rate": 0.05, "num_leaves": 15, "min_data_in_leaf": 100}
            self.model = lightgbm.train(settings | {"verbosity": -1, "num_threads": 1}, data, 60)
            self.fitted = count

    def _encode(self, contexts):
        def numbers(name, values):
            codes = self.codes.setdefault(name, {})
            is_text = values.dtype.kind == "U"
            return [codes.setdefault(v, len(codes)) for v in values.tolist()] if is_text else values

        return np.column_stack([numbers(*column) for column in contexts.items()])


class VowpalWabbit(Peer):
    """`--cb_explore --epsilon 0.1 -l 0.03 --cb_type dm`, on standardised numbers."""

    def __init__(self, arms, seed):
        import vowpalwabbit

        super().__init__(arms, seed)
        self.model = vowpalwabbit.Workspace(
            f"--cb_explore {len(arms)} --epsilon 0.1 -l 0.03 --cb_type dm", quiet=True
        )

    def predict(self, contexts):
        self.lines = self._lines(contexts)
        return np.array([self.model.predict(line) for line in self.lines])

    def decide(self, contexts):
        probabilities = self.predict(contexts)
        edges = probabilities.cumsum(axis=1)
        arms = (edges[:, :-1] <= self.rng.random((len(edges), 1)) * edges[:, -1:]).sum(axis=1)
        self.propensities = probabilities[np.arange(len(arms)), arms]
        return arms

    def learn(self, contexts, arms, rewards):
        for line, *row in zip(self.lines, arms + 1, -rewards, self.propensities, strict=True):
            self.model.learn("{}:{}:{} ".format(*row) + line)

    def _lines(self, contexts):
        columns = [
            [f"{name}={'_'.join(value.split())}" for value in values.tolist()]
            if values.dtype.kind == "U"
            else [f"{name}:{value:.6g}" for value in self.standardised(name, values).tolist()]
            for name, values in contexts.items()
        ]
        return ["| " + " ".join(row) for row in zip(*columns, strict=True)]


class LinUcb(table_peers.LinUcb):
    """That of the real tables, with the ranks and the categories of the first round."""

    def __init__(self, arms, seed):
        self.start = arms, seed

    def decide(self, contexts):
        contexts = pd.DataFrame(contexts)
        if self.start:
            (arms, seed), self.start = self.start, None
            super().__init__(types.SimpleNamespace(arms=arms, contexts=contexts), seed)
        return super().decide(contexts)


PEERS = {"linucb": LinUcb, "lightgbm": LightGbm, "thompson": Thompson, "vowpal": VowpalWabbit}


def _rows(contexts):
    return len(next(iter(contexts.values())))
