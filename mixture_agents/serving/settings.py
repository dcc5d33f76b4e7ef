"""The flags of `mixture-serve`."""

import dataclasses
import ipaddress
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mixture_agents.serving.rewards import LARGEST_REWARD
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory

TOKEN_VARIABLE, ADMIN_TOKEN_VARIABLE = "MIXTURE_SERVE_TOKEN", "MIXTURE_SERVE_ADMIN_TOKEN"
BANDIT_NAME = re.compile("[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
STICKY_NEEDS_A_UNIT = "--sticky needs to know who a decision is for: name that key with --unit."
_POSITIVE = (
    "reward_window",
    "save_every",
    "version_every",
    "max_disk_mb",
    "max_versions_mb",
    "stop_within",
)


@dataclasses.dataclass(frozen=True)
class ServiceSettings:
    """`mixture-serve --help` describes them. Times are in seconds."""

    root_dir: Path
    host: str = "127.0.0.1"
    port: int = 8080
    token: str | None = dataclasses.field(default=None, repr=False)
    admin_token: str | None = dataclasses.field(default=None, repr=False)
    arms: Sequence[str] | None = None
    items: Path | None = None
    candidates: bool = False
    unit: str | None = None
    rules: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # For `Bandit.set_rules`.
    sticky: float = 0.0
    reward_window: float = 7 * 86_400.0
    default_reward: float = 0.0
    learn: bool = True
    store: Path | None = None
    save_every: float = 60.0
    version_every: float = 600.0
    max_disk_mb: float = 1024.0
    max_versions_mb: float = 1024.0
    max_bandits: int = 100
    stop_within: float = 25.0
    verbose: bool = False
    name: str = ""  # That of one of several bandits.

    def named(self, name: str) -> "ServiceSettings":
        """Those of a named bandit, which is a run of its own inside this one."""
        if not BANDIT_NAME.fullmatch(name):
            raise UserError(
                f"{name!r:.80} cannot name a bandit: use up to 64 ASCII letters, digits, - and _, "
                "with a letter or a digit first."
            )
        root, store = self.root_dir / "bandits" / name, self.store and self.store / "bandits" / name
        return dataclasses.replace(self, root_dir=root, store=store, name=name, unit=None, rules={})

    @property
    def run(self) -> RunDirectory:
        return RunDirectory(self.root_dir)

    @property
    def store_folder(self) -> Path:
        return self.store or self.run.serving / ("own" if self.learn else f"replica_{self.port}")

    @property
    def inbox(self) -> Path:
        """Where replicas leave their logs."""
        return self.run.serving / "inbox"

    def check(self) -> None:
        for name in _POSITIVE:
            if not 0 < getattr(self, name) < math.inf:
                raise UserError(f"--{name} must be above 0; got {getattr(self, name)}.")
        if not 0 <= self.sticky < math.inf:
            raise UserError(f"--sticky must be 0 or more seconds; got {self.sticky}.")
        if self.sticky and not self.unit and not self.run.is_run:
            raise UserError(STICKY_NEEDS_A_UNIT)
        if self.rules and not self.learn:
            raise UserError(f"A replica has the run's rules: leave out --{min(self.rules)}.")
        if not abs(self.default_reward) < LARGEST_REWARD:
            raise UserError(f"--default_reward must be finite; got {self.default_reward}.")
        if not self.token and not is_loopback(self.host):
            raise UserError(
                f"--host={self.host} can be reached from other machines, so it needs a bearer "
                f"token: set {TOKEN_VARIABLE}, or give --token_file."
            )
        if self.token and self.token == self.admin_token:
            raise UserError("The admin token must differ from the one that callers have.")
        self._check_run()

    def _check_run(self) -> None:
        run, starts = self.run, [self.arms is not None, bool(self.items), self.candidates]
        if sum(starts) > 1 or (any(starts) and not self.learn):
            raise UserError(
                "Give at most one of --arms, --items and --candidates; a replica, none."
            )
        if not run.is_run and not any(starts):
            raise UserError(
                f"{run.root} holds no run. To start from an empty bandit, give --arms=a,b,c, or "
                "--items=FILE, or --candidates if every request lists its own."
            )
        if run.is_run and run.metadata()["experiment"] != "TableExperiment":
            raise UserError(
                f"{run.root} holds no bandit: serve its export with TensorFlow Serving."
            )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
