"""What a practitioner might use instead, behind the interface of `benchmarks/traffic.py`."""

import numpy as np

FLOOR = 0.05


class Peer:
    """A learner with `predict(contexts)`, which can also learn from a randomised log."""

    def __init__(self, arms, seed):
        self.arms, self.rng = np.array(arms), np.random.default_rng(seed)

    def fit_and_choose(self, log, contexts):
        arms = np.searchsorted(self.arms, log["action"])
        self.propensities = log["propensity"]
        self.learn({name: log[name] for name in contexts}, arms, log["reward"])
        return self.arms[self.predict(contexts).argmax(axis=1)]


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
    """`--cb_explore --epsilon 0.1 -l 0.03`, on the raw columns."""

    def __init__(self, arms, seed):
        import vowpalwabbit

        super().__init__(arms, seed)
        self.model = vowpalwabbit.Workspace(
            f"--cb_explore {len(arms)} --epsilon 0.1 -l 0.03", quiet=True
        )

    def predict(self, contexts):
        return np.array([self.model.predict(line) for line in _lines(contexts)])

    def decide(self, contexts):
        probabilities = self.predict(contexts)
        edges = probabilities.cumsum(axis=1)
        arms = (edges[:, :-1] <= self.rng.random((len(edges), 1)) * edges[:, -1:]).sum(axis=1)
        self.propensities = probabilities[np.arange(len(arms)), arms]
        return arms

    def learn(self, contexts, arms, rewards):
        for line, *row in zip(_lines(contexts), arms + 1, -rewards, self.propensities, strict=True):
            self.model.learn("{}:{}:{} ".format(*row) + line)


def _rows(contexts):
    return len(next(iter(contexts.values())))


def _lines(contexts):
    columns = [
        [f"{name}={'_'.join(value.split())}" for value in values.tolist()]
        if values.dtype.kind == "U"
        else [f"{name}:{value:.6g}" for value in values.tolist()]
        for name, values in contexts.items()
    ]
    return ["| " + " ".join(row) for row in zip(*columns, strict=True)]
