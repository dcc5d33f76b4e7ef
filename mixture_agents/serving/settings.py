"""The flags of `mixture-serve`."""

import dataclasses
import ipaddress
import math
from collections.abc import Sequence
from pathlib import Path

from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory

TOKEN_VARIABLE = "MIXTURE_SERVE_TOKEN"
LARGEST_REWARD = 3.4e38  # Of float32.


@dataclasses.dataclass(frozen=True)
class ServiceSettings:
    """`mixture-serve --help` describes them. Times are in seconds."""

    root_dir: Path
    host: str = "127.0.0.1"
    port: int = 8080
    token: str | None = dataclasses.field(default=None, repr=False)
    arms: Sequence[str] | None = None
    items: Path | None = None
    candidates: bool = False
    reward_window: float = 600.0
    default_reward: float = 0.0
    learn: bool = True
    store: Path | None = None
    save_every: float = 60.0
    max_disk_mb: float = 1024.0
    stop_within: float = 25.0
    verbose: bool = False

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
        for name in ("reward_window", "save_every", "max_disk_mb", "stop_within"):
            if not 0 < getattr(self, name) < math.inf:
                raise UserError(f"--{name} must be above 0; got {getattr(self, name)}.")
        if not abs(self.default_reward) < LARGEST_REWARD:
            raise UserError(f"--default_reward must be finite; got {self.default_reward}.")
        if not self.token and not is_loopback(self.host):
            raise UserError(
                f"--host={self.host} can be reached from other machines, so it needs a bearer "
                f"token: set {TOKEN_VARIABLE}, or give --token_file."
            )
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
