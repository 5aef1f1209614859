"""Features of a word's spelling and of its relatives in the training data. None is tied to a language."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from scipy.sparse import csr_array

NUM_CASES = 8
_MAX_SUFFIX, _MAX_PREFIX = 5, 4
_MAX_AFFIX, _MIN_STEM = 4, 3
_MAX_DERIVED_AFFIX, _MAX_DERIVED, _MAX_SIBLINGS = 3, 8, 5


def case_class(word: str) -> int:
    """Lower, capitalised, upper, mixed, numeric, caseless letters or symbols. Class 0 is the boundary's."""
    if word.islower():
        return 1
    if word[:1].isupper():
        return 3 if len(word) > 1 and word.isupper() else 2
    if word != word.lower():
        return 4
    if any(map(str.isdigit, word)):
        return 5
    return 6 if any(map(str.isalpha, word)) else 7


class _CharacterKinds(dict[int, str]):
    """A table for `str.translate`: letters, marks and digits become their kind, and symbols stay."""

    def __missing__(self, code: int) -> str:
        category = unicodedata.category(chr(code))
        kinds = {"L": "A" if category == "Lu" else "a", "M": "a", "N": "0"}
        self[code] = kinds.get(category[0], chr(code))
        return self[code]


_KINDS = _CharacterKinds()


@lru_cache(maxsize=4096)
def _outline(kinds: str, case: int) -> tuple[str, ...]:
    shape = "".join(kind for kind, _ in groupby(kinds))
    return "bias\t", f"shape\t{shape}", f"length\t{min(len(kinds), 12)}", f"case\t{case}"


@lru_cache(maxsize=128)
def _substrings(length: int) -> Callable[[str], tuple[str, ...]]:
    """Cuts the suffixes, prefixes and inner trigrams from a word that has a mark at each end."""
    suffixes = [slice(-size - 1, None) for size in range(1, max(1, min(length, _MAX_SUFFIX)) + 1)]
    prefixes = [slice(size + 1) for size in range(1, max(1, min(length, _MAX_PREFIX)) + 1)]
    trigrams = [slice(start, start + 3) for start in range(2, min(length - 2, 24))]
    return itemgetter(*suffixes, *prefixes, *trigrams)


class Spelling:
    """A word's own tags are never among its features, so known words can stand in for unknown ones."""

    def __init__(self, words: list[str], counts: csr_array) -> None:
        self._casings: dict[str, list[tuple[str, int, float]]] = defaultdict(list)
        cells = counts.tocoo()
        for row, tag, count in zip(cells.row.tolist(), cells.col.tolist(), cells.data.tolist(), strict=True):
            self._casings[words[row].lower()].append((words[row], tag, count))

        self._usual_tag: dict[str, str] = {}
        self._derived: dict[str, list[str]] = defaultdict(list)
        self._endings: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for lower, casings in self._casings.items():
            totals = _tag_totals(casings, None)
            self._usual_tag[lower] = usual = str(max(totals, key=totals.__getitem__))
            for size in range(1, min(_MAX_DERIVED_AFFIX, len(lower) - _MIN_STEM) + 1):
                self._endings[lower[:-size]].append((lower[-size], usual))
                self._derived[lower[:-size]].append(f"plus suffix\t{lower[-size:]}\t{usual}")
                self._derived[lower[size:]].append(f"plus prefix\t{lower[:size]}\t{usual}")

    def features(self, word: str) -> list[str]:
        lower, case = word.lower(), case_class(word)
        length, usual_tag = len(lower), self._usual_tag.get
        features = [*_outline(word.translate(_KINDS), case), *_substrings(length)(f"\x02{lower}\x03")]
        features += (f"cased end\t{case}\t{lower[-1:]}", f"cased ends\t{case}\t{lower[-2:]}")
        totals = _tag_totals(self._casings[lower], word) if lower in self._casings else None
        if totals:
            total = sum(totals.values())
            for tag, count in totals.items():
                if count >= 0.1 * total:
                    features += (f"recased\t{tag}\t{2 * count > total}", f"recased from\t{case}\t{tag}")
        else:
            features.append(f"one casing\t{case}")
        for size in range(1, min(_MAX_AFFIX, length - _MIN_STEM) + 1):
            if usual := usual_tag(lower[:-size]):
                features += (f"less suffix\t{lower[-size:]}\t{usual}", f"stem\t{usual}")
            if usual := usual_tag(lower[size:]):
                features += (
                    f"less prefix\t{lower[:size]}\t{usual}",
                    f"end\t{min(length - size, 5)}\t{usual}",
                )
        for size in range(1, min(_MAX_DERIVED_AFFIX, length - _MIN_STEM - 1) + 1):
            if siblings := self._endings.get(lower[:-size]):
                ending = lower[-size:]
                usuals = sorted({usual for letter, usual in siblings[:_MAX_SIBLINGS] if letter != ending[0]})
                features += [f"other ending\t{ending}\t{usual}" for usual in usuals]
        if lower in self._derived:
            features += self._derived[lower][:_MAX_DERIVED]
        if "-" in lower:
            features.append(f"after hyphen\t{usual_tag(lower.rpartition('-')[2])}")
        return features


def _tag_totals(casings: list[tuple[str, int, float]], leaving_out: str | None) -> dict[int, float]:
    totals: dict[int, float] = {}
    for word, tag, count in casings:
        if word != leaving_out:
            totals[tag] = totals.get(tag, 0) + count
    return totals
