"""Tells whether a text file has an example on each line, or on several with an empty line between.

Vowpal Wabbit is told by its options, and the file does not say. No test here needs a reward.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator

from mixture_agents.data.formats.vowpal import text_line
from mixture_agents.data.formats.vowpal.bag import Bag, ContextColumns
from mixture_agents.data.formats.vowpal.reading import Reading
from mixture_agents.data.table_format import MAX_ARMS, MAX_CANDIDATES

Block = list[tuple[int, str]]
_GUESSES = {
    True: "the lines between empty ones are read as the actions of one example; if each is an "
    "example, delete the empty lines",
    False: "each line is read as an example; if the lines between empty ones are the actions of "
    "one, put a line 'shared |' before them",
}


def blocks(lines: Iterable[tuple[int, str]]) -> Iterator[Block]:
    """The runs of lines between empty ones; one too long to be an example is cut short."""
    for filled, run in itertools.groupby(lines, lambda line: bool(line[1].strip())):
        while filled and (block := list(itertools.islice(run, MAX_CANDIDATES + 2))):
            yield block


def is_multi_line(head: Block, reading: Reading) -> bool:
    """Goes by the labels if they settle it, then by the run, and last by how lines recur."""
    texts = [[text for _, text in block] for block in blocks(head)]
    heads = [list(map(text_line.label_words, block)) for block in texts]
    if (settled := _by_labels(heads)) is not None:
        return settled
    bags, known = [list(map(_bag, block)) for block in texts], reading.known
    columns = ContextColumns(known)
    if any(known.has(path) for bag in bags[0] for path in columns.record(bag)):
        return False
    if known.has_described_arms or not texts[1:]:
        return known.has_described_arms
    played = list(map(_played, heads))
    if all(each and each[0][1] == str(each[0][0]) for each in played):
        return True
    is_multi = _look_like_arms(bags)
    reading.move_to(head[0][0])
    reading.warn(_GUESSES[is_multi])
    return is_multi


def _by_labels(heads: list[list[list[str]]]) -> bool | None:
    """From each line's words before the bar, block by block; None if they fit both layouts."""
    lines, played = [words for block in heads for words in block], list(map(_played, heads))
    if any(words[:1] == [text_line.SHARED] for words in lines):
        return True
    if not 1 < max(map(len, heads), default=0) <= MAX_ARMS or any(each[1:] for each in played):
        return False
    if any(action == "0" for each in played for _, action in each):
        return True
    return False if any(words[1:] for words in lines) else None


def _played(heads: list[list[str]]) -> list[tuple[int, str]]:
    """The place, counting from 1, and the action of each line that has a probability."""
    return [
        (place, word.partition(":")[0])
        for place, words in enumerate(heads, 1)
        for word in words
        if word.count(":") == 2
    ]


def _bag(text: str) -> Bag:
    try:
        return text_line.parse(text).bag
    except ValueError:  # It is raised again when the line's turn comes.
        return Bag()


def _look_like_arms(bags: list[list[Bag]]) -> bool:
    """Arms recur from one example to the next, but seldom within one. Contexts do both or none."""
    identities = [[bag.identity() for bag in block] for block in bags]
    uses = collections.Counter(identity for block in identities for identity in set(block))
    recurring = sum(count for count in uses.values() if count > 1)
    with_twins = sum(len(set(block)) < len(block) for block in identities)
    return 2 * recurring >= uses.total() and 2 * with_twins < len(identities)
