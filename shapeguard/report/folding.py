"""Folds the repeated blocks of a network, such as `encoder.layers.0` to `encoder.layers.11`, by their names."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

_FEWEST_BLOCKS = 3
# A number after one of these characters counts a module's arguments or its calls.
_INDEX = re.compile(r"(?<![\d(#])\d{1,9}(?!\d)")


class Run(NamedTuple):
    """Blocks whose names differ only in consecutive numbers."""

    prefix: str
    blocks: dict[int, dict[str, str]]
    """For each number, the block's names, each with what follows the number in it."""

    @property
    def names(self) -> list[str]:
        return [name for block in self.blocks.values() for name in block]

    def __str__(self) -> str:
        rests = {rest.strip("._/") for block in self.blocks.values() for rest in block.values()}
        part = f" ({rests.pop()})" if len(rests) == 1 and "" not in rests else ""
        return f"{self.prefix.rstrip('._/[')} {min(self.blocks)} to {max(self.blocks)}{part}".lstrip()


def runs(names: Sequence[str], content: Callable[[dict[str, str]], Hashable] = lambda block: None) -> Iterator[Run]:
    """Yield the runs of blocks with equal `content`. A name belongs to the outermost block that has enough siblings."""
    places = {name: list(_INDEX.finditer(name)) for name in names}
    numbers: dict[str, set[int]] = defaultdict(set)
    for name, matches in places.items():
        for match in matches:
            numbers[name[: match.start()]].add(int(match[0]))
    blocks: dict[str, dict[int, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for name, matches in places.items():
        if found := next((item for item in matches if len(numbers[name[: item.start()]]) >= _FEWEST_BLOCKS), None):
            blocks[name[: found.start()]][int(found[0])][name] = name[found.end() :]
    for prefix, own in blocks.items():
        # Consecutive numbers have the same distance from their rank.
        keys = {number: (number - rank, content(own[number])) for rank, number in enumerate(sorted(own))}
        for _, group in itertools.groupby(keys, keys.__getitem__):
            if len(run := {number: own[number] for number in group}) >= _FEWEST_BLOCKS:
                yield Run(prefix, run)


def folded(names: Sequence[str]) -> list[str]:
    """Return the names, with one item in the place of all that lie in a run of blocks."""
    texts = {name: text for run in runs(names) for text in [str(run)] for name in run.names}
    return list(dict.fromkeys(texts.get(name, name) for name in names))
