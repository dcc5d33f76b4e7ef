"""The arms, the encoder and the mixture, kept in step as the first two grow."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mixture_agents.bandits import (
    arm_encoder,
    candidate_sets,
    catalogue_model,
    conversion,
    transfer,
)
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.catalogue import Catalogue
from mixture_agents.bandits.catalogue_model import CatalogueModel
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.bandits.model import MixtureModel, scales_itself
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.data import encoding as kinds
from mixture_agents.data import fitting, identifiers, near_misses
from mixture_agents.data.columns import Table
from mixture_agents.data.encoder import Encoder
from mixture_agents.data.encoding import Encoding
from multi_component.errors import UserError

_LEAST_ROOM = 128  # For sub-agents that unused features do not slow.
_ARMS_TIMES_FEATURES_SQUARED = 25_000_000
_NAMES_SHOWN = 20
_ITEMS_FITTED = 16_384


class Learner:
    """The mixture is built when it is first needed, and built again when it runs out of room.

    Args:
      settings: How to make it.
      metadata: What the run has stored.
      masks: As in `MixtureModel`.
      log: Tells the user a line.

    Attributes:
      metadata: As it is now.
      encoder: Applies `metadata.encoding`.
      arm_encoder: Applies `metadata.arm_encoding`.
      requires_new_columns: Whether later rows must have the columns of the first ones.
    """

    def __init__(
        self,
        settings: BanditSettings,
        metadata: BanditMetadata,
        masks: bool,
        log: Callable[[str], None],
    ) -> None:
        self.settings, self.metadata, self.log, self._masks = settings, metadata, log, masks
        self.encoder = Encoder(metadata.encoding or Encoding())
        self.arm_encoder = Encoder(metadata.arm_encoding or Encoding())
        self.requires_new_columns = True
        self._model: MixtureModel | None = None
        self._forget: Callable[[], None] | None = None
        self._crowded: set[str] = set()
        self._doubted: set[str] = set()

    @property
    def arms(self) -> Arms | Catalogue:
        return self.metadata.arms

    @property
    def most_arms(self) -> int:
        """Past these, the run takes a catalogue."""
        return catalogue_model.most_arms(self.settings, self.metadata.encoding is not None)

    @property
    def takes_raw_rewards(self) -> bool:
        return isinstance(self.arms, Catalogue) or scales_itself(self.settings)

    @property
    def model(self) -> MixtureModel:
        if self._model is None:
            width = self.metadata.width or self._width_for(self.encoder.encoding)
            self._install(*self._build(width, self.arms))
        assert self._model is not None
        return self._model

    def update(self, **changes: Any) -> None:
        self.metadata = dataclasses.replace(self.metadata, **changes)

    def restored(self) -> None:
        """Call it once a checkpoint has been read into the model."""
        if self._model is not None:
            self._model.check_restored()
            self._describe_features()

    def check_arms(self, arms: Arms | Catalogue) -> None:
        """Raises if the run cannot have those arms. It changes nothing."""
        if isinstance(arms, Catalogue):
            catalogue_model.check_takes_candidates(self.settings)
            known = self.arm_encoder.encoding.columns
            for new in (c for c in arms.table.columns if known.get(c.name, c).kind != c.kind):
                raise UserError(
                    f"The run knows the items' column {new.name!r} as a {known[new.name].kind}, "
                    f"and it is now a {new.kind}: mend its cells, or give it another name."
                )

    def check_takes_candidates(self) -> None:
        """Raises if candidates would cost the run a sub-agent that has learnt."""
        lost = catalogue_model.left_out(self.settings)
        if lost and isinstance(self.arms, Arms) and self.metadata.encoding is not None:
            raise UserError(
                f"Candidates would delete what {', '.join(lost)} learnt with a model for each arm: "
                "list the arms in available_actions, or start a new run with candidates."
            )

    def set_arms(self, arms: Arms | Catalogue) -> None:
        """New arms start with no rows, and the others keep what they have learnt."""
        before = self.arms
        if isinstance(arms, Arms):
            if self._model is not None and arms != before:
                self._move_to(self._model.width, arms)
        elif isinstance(before, Arms):
            self._take_catalogue(before, arms)
        elif arms.table is not before.table and isinstance(self._model, CatalogueModel):
            self._model.retire(arm_encoder.keys(before.ids[arms.rows_of(before.ids) < 0]).numpy())
        self.update(arms=arms)

    def adapt_arm_encoding(self, table: Table, anew: bool) -> None:
        """Appends features for what is new in the candidates; or replaces them all, if `anew`."""
        before = None if anew else self.metadata.arm_encoding
        growth = arm_encoder.grown(before, table, bool(self.settings.form.match_case))
        if growth.encoding is not before:
            known = self.arm_encoder.encoding.by_column
            if new := [
                n for n, own in growth.encoding.by_column.items() if own and not known.get(n)
            ]:
                self.log(f"  the candidates' features: {shortened(new)}")
            self.arm_encoder = Encoder(growth.encoding)
            self.update(arm_encoding=growth.encoding)
            self._describe_features()
        self._warn_of_crowding(growth)

    def start_again(self) -> None:
        """Forgets all that the mixture has learnt. The arms and the encoding stay."""
        self._install(*self._build(self.model.width, self.arms))

    def fit_encoding(self, table: Table, is_final: bool, is_file: bool = True) -> None:
        """Replaces the encoding, and forgets all that was learnt under the one before."""
        before, form = self.metadata.encoding, self.settings.form
        first = {n for n, column in before.columns.items() if not column.late} if before else None
        late = frozenset() if first is None else frozenset(table.by_name()) - first
        growth = fitting.fit(table, bool(form.match_case), self._room(), late)
        required = {n for n, own in before.columns.items() if not own.optional} if before else set()
        if not self.requires_new_columns or len(required) < len(self.metadata.columns):
            growth = growth._replace(encoding=growth.encoding.requiring_only(required))
        width = self._width_for(growth.encoding, exact=is_final and self._model is None)
        if self._model is None or width > self._model.width:
            model, forget = self._build(max(width, self.metadata.width), self.arms)
            model.describe_features(self._groups(growth.encoding, model))  # It may refuse them.
            self._install(model, forget)
        else:
            self._check_fits(growth.encoding)
            if self._forget is not None and before is not None:
                self._forget()
                self.model.agent.initialize()
        self.update(width=max(width, self.metadata.width))
        self._adopt(growth)
        if before is None or is_final:
            for title, names in growth.encoding.describe().items():
                self.log(f"  {title}: {', '.join(names)}")
        if is_final or table.rows >= near_misses.LEAST_ROWS:
            self._warn_of_columns(table, growth, is_file)
        if is_final:
            self._forget = None

    def extend_encoding(self, table: Table, is_file: bool = True) -> None:
        """Appends features for what is new in the rows, and says what that is."""
        before = self.encoder.encoding
        growth = fitting.extend(before, table, self._room())
        try:
            if growth.added:
                self._check_fits(growth.encoding)
            if growth.encoding.width > self.model.width:
                self._move_to(self._width_for(growth.encoding), self.arms)
        except UserError as error:
            self.log(f"Warning: {len(growth.added):,} new features are not learnt: {error}")
            return
        self._adopt(growth)
        for line in _news(before, growth, table):
            self.log(f"  {line}")
        if table.rows >= near_misses.LEAST_ROWS:
            self._warn_of_columns(table, growth, is_file)

    def _check_fits(self, encoding: Encoding) -> None:
        """Raises if a sub-agent would refuse that encoding. It changes nothing."""
        try:
            self.model.describe_features(self._groups(encoding, self.model))
        finally:
            self._describe_features()

    def _warn_of_columns(self, table: Table, growth: fitting.Growth, is_file: bool) -> None:
        form, told = self.settings.form, self._doubted | growth.crowded.keys()
        if not is_file:  # In a stream it is usual for a column not to have varied yet.
            told |= {column.name for column in table.columns if column.is_constant}
        for name, line in near_misses.of_columns(table, growth.encoding, form, told).items():
            self.log(line)
            self._doubted.add(name)

    def _adopt(self, growth: fitting.Growth) -> None:
        if growth.encoding is not self.encoder.encoding:
            self.encoder = Encoder(growth.encoding)
            self._describe_features()
        self.update(encoding=growth.encoding)
        self._warn_of_crowding(growth)

    def _warn_of_crowding(self, growth: fitting.Growth) -> None:
        for name in growth.crowded.keys() - self._crowded:
            count = growth.crowded[name]
            self.log(f"Warning: {name!r} has no room for {count:,} more of its values or words.")
            self._crowded.add(name)

    def _room(self) -> int:
        if isinstance(self.arms, Catalogue):
            return fitting.MAX_OPTIONAL_FEATURES
        affordable = math.isqrt(_ARMS_TIMES_FEATURES_SQUARED // len(self.arms.names))
        return min(fitting.MAX_OPTIONAL_FEATURES, affordable)

    def _width_for(self, encoding: Encoding, exact: bool = False) -> int:
        """Leaves room to grow, since each new mixture takes seconds to trace."""
        rounded_up = 1 << (encoding.width - 1).bit_length()
        if self.takes_raw_rewards:
            return max(_LEAST_ROOM, rounded_up)
        return encoding.width if exact else min(max(8, rounded_up), -(-encoding.width // 32) * 32)

    def _build(
        self, width: int, arms: Arms | Catalogue
    ) -> tuple[MixtureModel, Callable[[], None] | None]:
        """A new model and, while the encoding may yet be replaced, a way back to its start."""
        model: MixtureModel
        if isinstance(arms, Catalogue):
            model = CatalogueModel(self.settings, width)
        else:
            model = MixtureModel(self.settings, width, arms, self._masks)
        window = self.metadata.window
        is_provisional = self.metadata.encoding is None or bool(window and window["is_provisional"])
        return model, transfer.snapshot(model.agent) if is_provisional else None

    def _move_to(self, width: int, arms: Arms | Catalogue) -> None:
        old, (new, forget) = self.model, self._build(width, arms)
        transfer.copy(old.agent, new.agent, (old.width, width))
        new.agent.initialize()
        self._install(new, forget)

    def _install(self, model: MixtureModel, forget: Callable[[], None] | None) -> None:
        model.describe_features(self._groups(self.encoder.encoding, model))
        self._model, self._forget = model, forget
        self.update(width=model.width)

    def _describe_features(self) -> None:
        if self._model is not None:
            self._model.describe_features(self._groups(self.encoder.encoding, self._model))

    def _groups(self, encoding: Encoding, model: MixtureModel) -> np.ndarray:
        """Among candidates, the context's are padded to the width, and the arms' follow."""
        if not isinstance(model, CatalogueModel):
            return encoding.groups()
        context = np.append(encoding.groups(), np.full(model.width, model.width))[: model.width]
        return np.append(context, self.arm_encoder.encoding.groups())

    def _take_catalogue(self, before: Arms, catalogue: Catalogue) -> None:
        old, (new, forget) = self._model, self._build(self.metadata.width or _LEAST_ROOM, catalogue)
        self._install(new, forget)
        self.log(catalogue_model.describe(self.settings, len(catalogue.names)))
        if old is not None and self.metadata.encoding is not None:
            spread = np.arange(0, len(catalogue.names), 1 + len(catalogue.names) // _ITEMS_FITTED)
            self.adapt_arm_encoding(candidate_sets.of_items(catalogue, spread), anew=True)
            assert isinstance(new, CatalogueModel)
            rows = conversion.teach(old, new, before, catalogue, self.arm_encoder)
            self.log(
                "Warning: the run had a model for each arm, and now shares its weights among "
                f"candidates. Its sub-agents start again, from the latest {rows:,} rows."
            )
        self.update(reward_range=None)


def shortened(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if names[_NAMES_SHOWN:] else "")


def _news(before: Encoding, growth: fitting.Growth, table: Table) -> list[str]:
    """What has been appended, for people. Words and identifiers are only counted."""
    after, lists = growth.encoding, collections.defaultdict(list)
    counts: dict[str, int] = collections.Counter()
    is_private = functools.cache(lambda name: identifiers.are_in(table.by_name()[name]))
    for feature in growth.added:
        name = feature.column
        if not before.by_column.get(name) and after.columns[name].late:
            lists["new columns"].append(name)
        elif feature.kind == kinds.WORD:
            counts[f"words of {name!r}"] += 1
        elif feature.kind in (kinds.VALUE, kinds.EQUALS) and is_private(name):
            counts[f"values of {name!r}"] += 1
        elif feature.kind in (kinds.VALUE, kinds.EQUALS):
            lists[f"new values of {name!r}"].append(_spelt(feature.value))
        elif feature.kind in (kinds.RAMP, kinds.MISSING):
            what = "leave their earlier range" if feature.kind == kinds.RAMP else "now have gaps"
            lists[f"columns that {what}"].append(name)
    for name, column in before.columns.items():
        if after.columns[name].precise != column.precise:
            lists["columns that now need float64"].append(name)
    lines = [f"{title}: {shortened(list(dict.fromkeys(names)))}" for title, names in lists.items()]
    lines += [f"{count:,} new {what}" for what, count in counts.items()]
    if lists.keys() & {"new columns", "columns that now need float64"}:
        lines.append("in the export, serving_all_columns and explore_all_columns take these")
    return lines


def _spelt(value: Any) -> str:
    return f"{value:.0f}" if isinstance(value, float) else value or "(empty)"
