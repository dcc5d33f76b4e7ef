"""Finds a file's arms among a run's, and names the new ones."""

from collections.abc import Iterator, Mapping, Sequence

from mixture_agents.data.formats.records import FlatRecord
from mixture_agents.data.formats.vowpal.bag import WORDS
from mixture_agents.data.formats.vowpal.offers import Offer
from mixture_agents.data.table_format import AVAILABLE_SEPARATOR, arm_key, fold, short_name


def name_offers(
    offers: Mapping[str, Offer], arms: Sequence[str], identities: Mapping[str, str]
) -> dict[str, str]:
    """The name for each key, given the run's `arms`, and the names of some by their identities."""
    described = set(identities.values())
    plain = [name for name in arms if name not in described]
    names, taken = {}, set(map(arm_key, described))
    for key, offer in offers.items():
        if offer.identity is None:
            names[key] = numbered_name(offer.number, arms, plain)
        elif known := identities.get(offer.identity, offer.name):
            names[key] = known
        else:
            choices = _choices(offer, arms, numbered_name(offer.number, arms, plain))
            names[key] = next((n for n in choices if arm_key(n) not in taken), offer.identity)
            taken.add(arm_key(names[key]))
    return names


def numbered_name(number: int, arms: Sequence[str], plain: list[str]) -> str:
    """The name of Vowpal Wabbit's action `number`, in a run that may have begun otherwise."""
    if all(name.isdecimal() for name in plain):
        return str(number - 1 if "0" in arms else number)
    return arms[number - 1] if number <= len(arms) else str(number)


def _choices(offer: Offer, arms: Sequence[str], numbered: str) -> Iterator[str]:
    """An arm of the run that it may be; its number, if that never changes; then its own names."""
    own = _own_names(offer.features)
    yield from (name for name in own if name in arms)
    if not offer.moves:
        yield numbered
    yield from own


def _own_names(features: FlatRecord) -> list[str]:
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
