"""Reads dates from text. The export does so too, with these patterns and this calendar."""

import contextlib
import functools
import re
from typing import Any

import numpy as np

from mixture_agents.data import cell_text
from mixture_agents.data.columns import Column

ORDERS = ("dmy", "mdy")
_MONTHS = (
    "jan(?:uary)?", "feb(?:ruary)?", "mar(?:ch)?", "apr(?:il)?", "may", "june?", "july?",
    "aug(?:ust)?", "sep(?:t|tember)?", "oct(?:ober)?", "nov(?:ember)?", "dec(?:ember)?",
)  # fmt: skip
DAY = 24 * 60
_YEAR = r"(\d{4}|\d\d)\b"
_CLOCK = r",?[ t](\d\d?):(\d\d)(?::\d\d(?:[.,]\d+)?)? ?(?:([ap])m)? ?"
_ZONE = r"(?:z|utc|gmt)?(?:([+-])(\d\d??):?(\d\d)?(?::\d\d)?)?(?: utc|\[[\w/+-]+\])?"
ISO = rf"^(\d{{4}}|\d\d)-(\d\d?)-(\d\d?)(?:{_CLOCK}{_ZONE})?$"
# Day and month in either order, as in 01/02/2024.
NUMERIC = r"^(\d\d?)[-/.](\d\d?)[-/.]" + _YEAR
_SECONDS = re.compile(r":(?<=\d:\d\d:)\d\d(?:[.,]\d+)?(?![:\d])", re.ASCII)
_is_plain = re.compile(r"(\d{4}-\d\d-\d\d([ T]\d\d:\d\d(Z|\+00(:00)?)?)?)?", re.ASCII).fullmatch
_match_iso = re.compile(ISO, re.ASCII).fullmatch


def may_be_date(text: str) -> bool:
    """A quick test that every date passes: it has a day and a year."""
    return re.search(r"\d\D+\d\d", text) is not None


def are_most(text: Column) -> bool:
    """Whether most cells are dates. A spread is tried first, to spare long texts the parse."""
    spread = set(text.take(slice(None, None, 1 + len(text.filled) // 200)).values)
    spread.update(text.distinct[:: 1 + len(text.distinct) // 200])
    if not _are_dates(np.array(list(filter(may_be_date, spread)), object)).any():
        return False
    text = shortened(text)
    return 2 * _are_dates(text.distinct)[text.codes].sum() > text.filled.sum()


def _are_dates(texts: np.ndarray) -> np.ndarray:
    return np.any([to_iso(texts, order) != "" for order in ORDERS if len(texts)], axis=0)


def shortened(text: Column) -> Column:
    """Drops the seconds, which are unused, so that there are far fewer distinct cells."""
    texts = _SECONDS.sub("", "\0".join(text.distinct)).split("\0")
    texts = texts if len(texts) == len(text.distinct) else text.distinct.tolist()
    return cell_text.without_gaps(cell_text.respelt(text, texts))


def to_iso(texts: np.ndarray, order: str, utc: bool = True) -> np.ndarray:
    """`YYYY-MM-DD HH:MM` for each text, or "" for one that is no date."""
    if all(map(_is_plain, cells := texts.tolist())):
        spelt = [text and f"{text[:10]} {text[11:16] or '00:00'}" for text in cells]
        with contextlib.suppress(ValueError):
            np.array(spelt, "datetime64[m]")  # It refuses a day or an hour that there is not.
            return np.array(spelt, object)
    times = np.array([minutes(text, order, utc) for text in cells], "datetime64[m]")
    spelt = np.datetime_as_string(times).tolist()
    return np.array(["" if text == "NaT" else text.replace("T", " ") for text in spelt], object)


def minutes(text: str, order: str, utc: bool = True) -> int | None:
    """Since 1970, for 2024-12-31, 31 Dec 2024, Dec 31, 2024 and, by `order`, 31/12/24 or 12/31/24.

    With `utc`, a time that has a zone is moved to UTC, the only zone that Parquet keeps.
    """
    text = text.strip().lower()
    if text[4:5] != "-" or not text[:4].isdigit():
        for pattern, rewrite in _compiled(order):
            text = pattern.sub(rewrite, text, 1)
    if not (found := _match_iso(text)):
        return None
    year, month, day, hour, minute, _, _, *zone = (
        int(part) if part and part[0].isdigit() else 0 for part in found.groups()
    )
    hour = hour % 12 + 12 * (found[6] == "p") if found[6] else hour
    year += (len(found[1]) == 2) * (2000 if year < 69 else 1900)
    if (
        not (1 <= month <= 12 and 1 <= day <= month_length(year, month) and hour < 24)
        or minute > 59
    ):
        return None
    shift = utc * (1 if found[7] == "-" else -1) * (60 * zone[0] + zone[1])
    return days(year, month, day) * DAY + hour * 60 + minute + shift


def rewrites(order: str) -> list[tuple[str, str]]:
    """Each turns one spelling into year-month-day, which no later rule matches."""
    day = r"(\d\d?)(?:st|nd|rd|th)?"
    rules = [
        (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
        (NUMERIC, r"\3-\2-\1" if order == "dmy" else r"\3-\1-\2"),
        (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", r"\1-\2-\3"),
    ]
    for number, name in enumerate(_MONTHS, 1):
        rules.append((rf"^{day}[-/. ]*{name}[-/., ]*{_YEAR}", rf"\2-{number}-\1"))
        rules.append((rf"^{name}[-/. ]*{day}[-/., ]+{_YEAR}", rf"\2-{number}-\1"))
    return rules


def days(year: Any, month: Any, day: Any) -> Any:
    """Since 1 January 1970, a Thursday. Years count from March, which puts the leap day last."""
    year = year + (month + 9) // 12 - 1
    leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * ((month + 9) % 12) + 2) // 5 + day - 719_469


def month_length(year: Any, month: Any) -> Any:
    return days(year + month // 12, month % 12 + 1, 1) - days(year, month, 1)


@functools.cache
def _compiled(order: str) -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(pattern, re.ASCII), rewrite) for pattern, rewrite in rewrites(order)]
