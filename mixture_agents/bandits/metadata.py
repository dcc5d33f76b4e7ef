"""What a run on a table or a log stores about itself, beside its weights."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from mixture_agents.bandits import wild_rewards
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.catalogue import Catalogue
from mixture_agents.bandits.positions import Positions
from mixture_agents.data import contexts, sealing
from mixture_agents.data.columns import NUMBER, ColumnType
from mixture_agents.data.encoding import Encoding
from mixture_agents.data.naming import KnownColumns


@dataclasses.dataclass(frozen=True)
class BanditMetadata:
    """The names of the fields are the stored keys.

    Attributes:
      arms: Every arm that the run has had, or its catalogue.
      encoding: None until the first rows are learnt.
      arm_encoding: That of a catalogue's candidates.
      width: The features that the sub-agents have room for; 0 until they are first built.
      label: The column of labels, if the run has learnt from a table.
      table: A checksum of the last table that was encoded.
      plays_table: Whether it last learnt from a table, and so has a place in one to go on from.
      reward_range: The rewards that the sub-agents see as 0 and 1; None if they see them raw.
      magnitudes: The rewards so far, as `wild_rewards` counts them.
      set_aside: The fingerprints of the latest wild rows, so that each is counted once.
      ledger: Which rows have been learnt, as `Ledger` stores it.
      unfinished: The `log` that the run stopped in, and its `rows` that were not reached.
      window: The latest rows, as `Window` stores them.
      arm_type: "int" or "float", if the arms were given as such numbers.
      draws: The decisions' seeds used so far, if the caller gave a seed.
      paths: For each column that came from nested records, its path, such as `user^age`.
      positions: What the logs have shown of the positions in a ranking.
      history: What the report shows of the logs, as `History` stores it.
      weight: The column that last said how many decisions each row stands for.
      reward_origin: What rewards are measured from. It is 0, unless they are all far from that.
    """

    arms: Arms | Catalogue = dataclasses.field(default_factory=Arms)
    encoding: Encoding | None = None
    width: int = 0
    label: str | None = None
    table: int | None = None
    plays_table: bool = False
    reward_range: list[float] | None = None
    magnitudes: dict[str, int] = dataclasses.field(default_factory=dict)
    set_aside: list[int] = dataclasses.field(default_factory=list)
    ledger: dict[str, Any] | None = None
    unfinished: dict[str, Any] | None = None
    window: dict[str, Any] | None = None
    arm_type: str | None = None
    draws: int | None = None
    paths: dict[str, str] = dataclasses.field(default_factory=dict)
    arm_encoding: Encoding | None = None
    positions: Positions = dataclasses.field(default_factory=Positions)
    history: str | None = None
    weight: str | None = None
    reward_origin: float = 0.0

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> "BanditMetadata":
        if not stored:
            return cls()
        encoding = Encoding.from_json(stored["encoding"]) if stored["encoding"] else None
        fields = {f.name: stored[f.name] for f in dataclasses.fields(cls) if f.name in stored}
        if "width" not in stored and encoding:  # Format 1.
            fields |= {"width": encoding.width, "plays_table": "ledger" not in stored}
        if "catalogue" in stored:
            fields["arms"] = Catalogue.from_json(stored["catalogue"])
        else:
            fields["arms"] = Arms.from_json(stored)
        if own := fields.pop("arm_encoding", None):
            fields["arm_encoding"] = Encoding.from_json(own)
        if own := fields.pop("positions", None):
            fields["positions"] = Positions.from_json(own)
        fields["encoding"] = encoding
        return cls(**fields)

    def to_json(self) -> dict[str, Any]:
        parts = {
            "encoding": self.encoding and self.encoding.to_json(),
            "arm_encoding": self.arm_encoding and self.arm_encoding.to_json(),
            "positions": self.positions.to_json() if self.positions.rows else None,
        }
        return vars(self) | self.arms.to_json() | parts

    def sealed(self) -> "BanditMetadata":
        """For the export: with no row, and no value of the context or of a request's candidates."""
        own, by_arm = (e and sealing.sealed(e) for e in (self.encoding, self.arm_encoding))
        return dataclasses.replace(self, encoding=own, arm_encoding=by_arm, window=None)

    @property
    def columns(self) -> Collection[str]:
        """The names of the context's."""
        return self.encoding.columns if self.encoding else ()

    def arm_types(self, arms: Arms | Catalogue) -> dict[str, ColumnType]:
        """How to read the features of candidates, for a run with those arms."""
        items = Catalogue.of(arms).table.columns
        types = {column.name: ColumnType(column.kind) for column in items}
        return contexts.optional(types | (self.arm_encoding or Encoding()).types)

    @property
    def known_columns(self) -> KnownColumns:
        encoding = self.encoding or Encoding()
        typical = {name: sealing.typical(encoding, name) for name in encoding.columns}
        numbers = {name: column.kind == NUMBER for name, column in encoding.columns.items()}
        if isinstance(self.arms, Arms):
            return KnownColumns(numbers, self.paths, typical, bool(self.arms.identities))
        own = [name for name, kind in self.arm_types(self.arms).items() if kind.kind == NUMBER]
        return KnownColumns(numbers, self.paths, typical, True, own)

    @property
    def known_magnitudes(self) -> dict[str, int]:
        if self.magnitudes or self.encoding is None:
            return self.magnitudes
        return wild_rewards.assumed(self.reward_range)

    def in_users_units(self, rewards: Any) -> Any:
        """Undoes `as_targets`, for the first position."""
        low, high = self.reward_range or (self.reward_origin, self.reward_origin + 1)
        return low + (high - low) * rewards

    def as_targets(self, rewards: Any, examination: Any) -> Any:
        """What the sub-agents learn, in float32, of rewards in positions that are so examined."""
        low, high = self.reward_range or (self.reward_origin, self.reward_origin + 1)
        gains = (rewards - self.reward_origin) / examination
        return (gains + (self.reward_origin - low)) / (high - low)
