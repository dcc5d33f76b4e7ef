"""The bandits' statuses, faults and earnings, and the times to answer, for Prometheus."""

from collections.abc import Iterator, Mapping
from typing import Any

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from mixture_agents.serving import earnings
from mixture_agents.serving.faults import PARTS
from mixture_agents.serving.hosted import COUNTS, FLAGS, GAUGES, HostedBandit

_OPENING = "opening"


class Metrics:
    """A named bandit's have the label `bandit`."""

    def __init__(self) -> None:
        self._registry = prometheus_client.CollectorRegistry()
        self._seconds = prometheus_client.Histogram(
            "mixture_request_seconds",
            "Time to answer.",
            ["route", "status"],
            registry=self._registry,
        )

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._seconds.labels(route, status).observe(seconds)

    def text(self, bandits: Mapping[str, HostedBandit], broken: Mapping[str, str]) -> bytes:
        parts: list[Any] = [self._registry, _Statuses(bandits, broken)]
        return b"".join(map(prometheus_client.generate_latest, parts))


class _Statuses:
    def __init__(self, bandits: Mapping[str, HostedBandit], broken: Mapping[str, str]) -> None:
        self._bandits, self._broken = bandits, broken

    def collect(self) -> Iterator[Any]:
        statuses = {name: bandit.status() for name, bandit in self._bandits.items()}
        for key in (*COUNTS, *GAUGES, *FLAGS, "faults"):
            kind, suffix = (
                (CounterMetricFamily, "_total") if key in COUNTS else (GaugeMetricFamily, "")
            )
            family = kind(f"mixture_{key}", f"{key}, as in /v1/status.")
            for name, status in statuses.items():
                value = len(status[key]) if key == "faults" else status[key]
                family.add_sample(f"mixture_{key}{suffix}", _labels(name), value)
            yield family
        faults = GaugeMetricFamily("mixture_fault", "1 while the part has one.")
        for name, bandit in self._bandits.items():
            for part in PARTS:
                faults.add_sample(
                    faults.name, _labels(name, part=part), part in bandit.faults.by_part
                )
        for name in self._broken:
            faults.add_sample(faults.name, _labels(name, part=_OPENING), 1)
        yield faults
        earned = {k: GaugeMetricFamily(f"mixture_{k}", v) for k, v in earnings.GAUGES.items()}
        for name, bandit in self._bandits.items():
            for key, labels, value in earnings.gauges(bandit.learner):
                earned[key].add_sample(earned[key].name, _labels(name, **labels), value)
        yield from earned.values()


def _labels(name: str, **others: str) -> dict[str, str]:
    return {"bandit": name, **others} if name else others
