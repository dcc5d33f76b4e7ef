"""Finds a file's arms among a run's, and names the new ones."""

from collections.abc import Iterator, Mapping, Sequence

from mixture_agents.data.formats.records import Record, short_name
from mixture_agents.data.formats.vowpal import stored_arms
from mixture_agents.data.formats.vowpal.bag import WORDS
from mixture_agents.data.formats.vowpal.offers import Offer
from mixture_agents.data.table_format import AVAILABLE_SEPARATOR, arm_key, fold


def name_offers(
    offers: Mapping[str, Offer], arms: Sequence[str], identities: Mapping[str, str]
) -> dict[str, str]:
    """The name for each key, given the run's `arms`, and the names of some by their identities."""
    described = set(identities.values())
    plain = [name for name in arms if name not in described]
    earlier = stored_arms.by_outline(identities) if offers else {}
    names, taken = {}, set(map(arm_key, described))
    for key, offer in offers.items():
        if offer.identity is None:
            names[key] = _numbered(offer.number, arms, plain)
        elif offer.identity in identities:
            names[key] = identities[offer.identity]
        elif earlier and (alike := earlier.get(stored_arms.outline(offer.features))):
            names[key] = alike.pop(0)
        else:
            choices = _choices(offer, arms, _numbered(offer.number, arms, plain))
            names[key] = next((n for n in choices if arm_key(n) not in taken), offer.identity)
            taken.add(arm_key(names[key]))
    return names


def _numbered(number: int, arms: Sequence[str], plain: list[str]) -> str:
    """The name of Vowpal Wabbit's action `number`, in a run that may have begun otherwise."""
    if all(name.isdecimal() for name in plain):
        return str(number - 1 if "0" in arms else number)
    return arms[number - 1] if number <= len(arms) else str(number)


def _choices(offer: Offer, arms: Sequence[str], numbered: str) -> Iterator[str]:
    """An arm of the run that it may be; its number, if that never changes; then its own names."""
    own = _own_names(offer.features)
    yield from (name for name in own if name in arms)
    if not offer.moves or (numbered in arms and stored_arms.was_featureless(offer.features)):
        yield numbered
    yield from own


def _own_names(features: Record) -> list[str]:
    """What an arm's features call it: an id, a lone value, or else all of them."""
    words = {short_name(path): value for path, value in features.items()}
    ids = [value for name, value in words.items() if fold(name) == "id" or len(words) == 1]
    spelt = " ".join(_spell(name, value) for name, value in words.items())
    names = (name for name in [*ids, spelt] if isinstance(name, str))
    return [name.strip() for name in names if name.strip() and AVAILABLE_SEPARATOR not in name]


def _spell(name: str, value: float | str | list[str]) -> str:
    if isinstance(value, list):
        return " ".join(_spell(name, each) for each in value)
    if isinstance(value, str):
        return value if name == WORDS else f"{name}={value}"
    return name if value == 1 else f"{name}:{value:g}"
