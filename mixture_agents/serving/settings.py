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
KEEPS_ITS_ARMS = "{} keeps its own arms. To change them, use PUT /v1/arms."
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

    root_dir: Path | None = None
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
    database: str | None = dataclasses.field(default=None, repr=False)  # PostgreSQL's URL.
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
        root, store = (path and path / "bandits" / name for path in (self.root_dir, self.store))
        return dataclasses.replace(self, root_dir=root, store=store, name=name, unit=None, rules={})

    @property
    def run(self) -> RunDirectory:
        if not self.root_dir:
            raise UserError("--root_dir is required (see --help)")
        return RunDirectory(self.root_dir)

    @property
    def has_checkpoint(self) -> bool:
        """Whether --root_dir has a bandit to go on with. Any other kind of run is refused."""
        if not (self.root_dir and self.run.is_run):
            return False
        if self.run.metadata()["experiment"] != "TableExperiment":
            raise UserError(
                f"{self.run.root} holds no bandit: serve its export with TensorFlow Serving."
            )
        return any(self.run.checkpoints.glob("step_*"))

    @property
    def place(self) -> str:
        return "the database's bandit" if self.database else str(self.run.root)

    @property
    def title(self) -> str:
        return self.name or (self.run.name if self.root_dir else "mixture-serve")

    @property
    def store_folder(self) -> Path:
        return self.store or self.run.serving / "own"

    def first_arms(self) -> Any:
        """Those of a new bandit, as the flags give them."""
        if self.arms is not None or self.items or self.candidates:
            if self.sticky and not self.unit:
                raise UserError(STICKY_NEEDS_A_UNIT)
            return self.items or self.arms
        if self.root_dir and self.run.is_run:
            raise UserError(f"{self.run.root} has no checkpoint yet: finish it with --resume.")
        where = "The database holds no bandit" if self.database else f"{self.place} holds no run"
        raise UserError(
            f"{where}. To start from an empty bandit, give --arms=a,b,c, or --items=FILE, or "
            "--candidates if every request lists its own."
        )

    def check(self) -> None:
        for name in _POSITIVE:
            if not 0 < getattr(self, name) < math.inf:
                raise UserError(f"--{name} must be above 0; got {getattr(self, name)}.")
        if not 0 <= self.sticky < math.inf:
            raise UserError(f"--sticky must be 0 or more seconds; got {self.sticky}.")
        if not (self.learn or self.database):
            raise UserError(
                "--learn=false is for one of several servers, which need --store=postgresql://... "
                "The changelog says how to move replicas there."
            )
        if not abs(self.default_reward) < LARGEST_REWARD:
            raise UserError(f"--default_reward must be finite; got {self.default_reward}.")
        if not self.token and not is_loopback(self.host):
            raise UserError(
                f"--host={self.host} can be reached from other machines, so it needs a bearer "
                f"token: set {TOKEN_VARIABLE}, or give --token_file."
            )
        if self.token and self.token == self.admin_token:
            raise UserError("The admin token must differ from the one that callers have.")
        if sum([self.arms is not None, bool(self.items), self.candidates]) > 1:
            raise UserError("Give at most one of --arms, --items and --candidates.")


def store_flag(text: str | None) -> dict[str, Any]:
    """The settings that --store gives. A message never quotes it, since it may have a password."""
    if not (text := (text or "").strip()):
        return {}
    if found := re.match(r"postgres(ql)?(\+\w+)?://", text, re.IGNORECASE):  # As SQLAlchemy's too.
        return {"database": f"postgresql://{text[found.end() :]}"}
    if re.search(r"://|^postgres\w*:|\b(password|host|dbname)\s*=|:.*@", text, re.IGNORECASE):
        raise UserError("--store must be a folder, or a URL as in postgresql://USER@HOST/DATABASE.")
    return {"store": Path(text).expanduser()}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
