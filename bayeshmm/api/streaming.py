"""The online filter that `Fit.stream` returns."""

import hashlib
import os
from typing import Any

import numpy as np

from bayeshmm.api.arguments import in_own_precision
from bayeshmm.errors import DataError
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.online import FilterState, OnlineFilter


class OnlineStream:
    """Gives what `Fit.filter` would, one row at a time."""

    def __init__(self, online: OnlineFilter) -> None:
        self._online, self.dtype = online, online.knowledge.dtype

    @in_own_precision
    def update(self, row: Any) -> np.ndarray:
        """The state probabilities after this row: a value, a vector, or a dict of columns. An error changes nothing."""
        return self._online.update(row)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the filter's state, for `fit.stream(resume=path)`."""
        from bayeshmm.storage.archive import Archive, write_archive
        from bayeshmm.storage.arrays import Shelf

        shelf, online = Shelf(), self._online
        header = {"fit": _fingerprint(online.knowledge), "state": shelf.put(list(online.export_state()))}
        write_archive(path, Archive("stream", header, {"bayeshmm": shelf.dataset}))

    @classmethod
    def resumed(cls, knowledge: Knowledge, path: str | os.PathLike[str]) -> OnlineStream:
        from bayeshmm.storage.archive import reading_archive
        from bayeshmm.storage.arrays import Shelf

        with reading_archive(path, "stream") as archive:
            if archive.header["fit"] != _fingerprint(knowledge):
                raise DataError(f"{path} is the stream of another fit. Resume it from the fit that began it.")
            state = FilterState(*Shelf(archive.groups["bayeshmm"]).get(archive.header["state"]))
            return cls(OnlineFilter(knowledge, state))


def _fingerprint(knowledge: Knowledge) -> str:
    return hashlib.sha256(b"".join(value.tobytes() for value in knowledge.estimate.params.values())).hexdigest()
