"""Finding a class's index by any spelling of its name."""

import re
from collections import defaultdict
from collections.abc import Sequence

from lrx.core.errors import LrxError
from lrx.data.names import folded, listed

SYNSET = re.compile(r"(n\d{8})\b[\s,:;|]*(.*)")


class ClassIndex:
    """Finds a class by its whole line, its synset id or any of its comma-separated names."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._count = len(classes)
        self._exact: defaultdict[str, set[int]] = defaultdict(set)
        self._loose: defaultdict[str, set[int]] = defaultdict(set)
        for index, name in enumerate(classes):
            self._exact[name].add(index)
            for spelling in _spellings(folded(name)):
                self._loose[spelling].add(index)

    def __len__(self) -> int:
        return self._count

    def __contains__(self, name: str) -> bool:
        return folded(name) in self._loose

    def find(self, name: str, where: str) -> int:
        found = self._exact.get(name) or self._loose.get(folded(name))
        if not found:
            raise LrxError(
                f"{where}: {name!r} is not among the classes ({listed(self._exact, 3)}). "
                "Correct it, or give the right list with --classes."
            )
        if len(found) > 1:
            raise LrxError(
                f"{where}: {name!r} is a name of the classes {listed(sorted(found))}. "
                "Use indices or synset ids, or give --classes a list of distinct names."
            )
        return min(found)


def _spellings(line: str) -> set[str]:
    synset = SYNSET.fullmatch(line)
    words = synset[2] if synset else line
    names = [words, *(name.strip() for name in words.split(","))]
    ids = [synset[1], *(f"{synset[1]} {name}" for name in names)] if synset else []
    return {line, *names, *ids} - {""}
