"""Streaming one result from many workers.

They take stretches of the rows in turn, and each hands its results to the first, which writes them in
order. So no other worker needs a disk, and none holds more than one stretch of results.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lowdim.core.errors import DataWarning, LowdimError, note
from lowdim.core.sources import Stretches
from lowdim.core.workers import Workers
from lowdim.data.datasets import Chunk, Dataset

_RESULT_CELLS = 2**23
_MOST_ROWS = 2**18
_MOST_ROWS_IF_UNCOUNTED = 2**12


class _Turn(NamedTuple):
    chunks: list[Chunk]  # none once a worker has finished
    notes: list[str]
    error: LowdimError | None


def write_in_turns(
    data: Dataset,
    workers: Workers,
    width: int,
    results: Callable[[Dataset], Iterator[Chunk]],
    write: Callable[[Iterator[Chunk]], int],
) -> int:
    """`write(results(data))`, where a row of results has `width` cells. Every worker gets its count."""
    if workers.size == 1:
        return write(results(data))
    length = _stretch_length(data.n_rows, width, workers.size)
    own = data.only(Stretches(workers.rank * length, length, workers.size * length))
    turns, n_rows = _turns(lambda: iter(()) if own.n_rows == 0 and workers.rank else results(own), length), 0
    with workers.together():
        if workers.is_first:
            waiting = list(range(1, workers.size))
            try:
                n_rows = write(_merged(turns, workers, waiting))
            except LowdimError:
                for rank in waiting:
                    workers.receive(rank)
                    workers.send(False, rank)
                raise
        else:
            for turn in turns:
                workers.send(turn, 0)
                if not workers.receive(0):
                    break
    return workers.decide(n_rows)


def _stretch_length(n_rows: int | None, width: int, n_workers: int) -> int:
    """Long, so that a worker can skip whole row groups, and such that all get the same number."""
    most = max(16, min(_RESULT_CELLS // width, _MOST_ROWS))
    if n_rows is None:
        return min(most, _MOST_ROWS_IF_UNCOUNTED)
    return max(1, -(-n_rows // (n_workers * max(1, -(-n_rows // (n_workers * most))))))


def _turns(results: Callable[[], Iterator[Chunk]], length: int) -> Iterator[_Turn]:
    """This worker's results, a stretch at a time. No chunk spans two stretches."""
    remaining = None
    while True:
        chunks: list[Chunk] = []
        error = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DataWarning)
            try:
                for chunk in (remaining := remaining or results()):
                    chunks.append(chunk)
                    if sum(map(len, chunks)) >= length:
                        break
            except LowdimError as raised:
                error = raised
        yield _Turn(chunks, [str(each.message) for each in caught], error)


def _merged(own: Iterator[_Turn], workers: Workers, waiting: list[int]) -> Iterator[Chunk]:
    """Everyone's results in order. `waiting` keeps the other workers that have not been told to stop."""
    is_working = True
    while is_working or waiting:
        for rank in [0] * is_working + waiting:
            turn: _Turn = workers.receive(rank) if rank else next(own)
            goes_on = bool(turn.chunks) and turn.error is None
            if rank:
                workers.send(goes_on, rank)
                if not goes_on:
                    waiting.remove(rank)
            else:
                is_working = goes_on
            if turn.error:
                raise turn.error
            for message in turn.notes:
                note(message)
            yield from turn.chunks
