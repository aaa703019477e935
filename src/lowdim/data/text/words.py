"""Documents as TF-IDF rows of unit length: (1 + log count) * (1 + log((1 + n) / (1 + n with the word))).

Sparck Jones 1972. With a truncated SVD this is latent semantic analysis (Deerwester et al. 1990).
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from lowdim.core.errors import InputError, counted, note
from lowdim.core.layout import Layout
from lowdim.core.progress import Progress
from lowdim.core.rows import Rows
from lowdim.core.sources import dense, stack
from lowdim.core.types import Array, Matrix
from lowdim.data.cells.identifier_patterns import remove_identifiers
from lowdim.data.codecs.base import Part
from lowdim.data.datasets import Chunk, Dataset, Table
from lowdim.data.text.codec import Corpus, TextCodec, documents, form_of
from lowdim.data.text.prose import UNSPACED

TOP_WORDS = "top_words"
USUAL_TOP_WORDS = 10

_FEW_DOCUMENTS = 20  # below this, even a word that is used once is worth keeping
_MAX_RARE_NUMBER_DOCUMENTS = 10  # a word with a number in it may be an identifier up to this frequency
# Lowers ASCII letters and blanks ASCII signs. The bytes of other characters are all above 127.
_PLAIN_BYTES = bytes(
    byte if byte > 127 else ord(chr(byte).lower()) if chr(byte).isalnum() else 32 for byte in range(256)
)


@cache
def _word_pattern() -> re.Pattern[str]:
    # \w leaves out the vowel signs of Indic scripts, which would cut their words apart.
    marks = "".join(sign for sign in map(chr, range(0x300, 0x1E00)) if unicodedata.category(sign)[0] == "M")
    return re.compile(f"([{UNSPACED}]+)|((?:[^\\W_{UNSPACED}]|[{marks}]){{2,}})")


def words_of(text: str) -> list[str]:
    """Runs of two or more letters or digits. In scripts without spaces, each pair of characters."""
    words = []
    for unspaced, word in _word_pattern().findall(unicodedata.normalize("NFKC", text).lower()):
        words += [word] if word else [unspaced[at : at + 2] for at in range(max(1, len(unspaced) - 1))]
    return words


def count_words(texts: Any) -> tuple[Matrix, Any]:
    """`words_of` each document, as counts, and the word of each column.

    The text is cut at ASCII signs in bulk. Only the distinct pieces that are not ASCII are seen by Python.
    """
    _, offsets, characters = texts.buffers()
    first, last = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    ends = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1] - first
    plain = characters[first:last].to_pybytes().translate(_PLAIN_BYTES)
    pieces = pc.ascii_split_whitespace(
        pa.StringArray.from_buffers(len(texts), *map(pa.py_buffer, (ends, plain)))
    )
    coded = pieces.flatten().dictionary_encode()
    distinct = coded.dictionary
    counts = _ones(np.asarray(coded.indices), np.asarray(pieces.offsets), len(distinct))

    is_ascii = np.asarray(pc.string_is_ascii(distinct))
    simple = np.flatnonzero(is_ascii & (np.asarray(pc.binary_length(distinct)) > 1))
    others = np.flatnonzero(~is_ascii)
    split = pa.array(map(words_of, distinct.take(others).to_pylist()), pa.list_(pa.string()))
    found = pa.concat_arrays([distinct.take(simple), split.flatten()]).dictionary_encode()
    owners = np.concatenate([simple, np.repeat(others, np.diff(split.offsets))])
    spelling = sparse.csr_array(
        (np.ones(len(owners), np.float32), (owners.astype(np.int32), np.asarray(found.indices))),
        shape=(len(distinct), len(found.dictionary)),
    )
    return counts @ spelling, found.dictionary


def _ones(columns: Array, ends: Array, width: int) -> Matrix:
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, ends), shape=(len(ends) - 1, width))


def _renumbered(counts: Matrix, places: Array, width: int) -> Matrix:
    """Each column moved to its place, or dropped if that is -1."""
    moved = sparse.csr_array(
        (counts.data * (places >= 0)[counts.indices], places.clip(0)[counts.indices], counts.indptr.copy()),
        shape=(counts.shape[0], width),
    )
    moved.eliminate_zeros()
    return moved


@dataclass
class WordCodec(TextCodec):
    words: Array
    weights: Array  # each word's inverse document frequency
    removes_identifiers: bool = False  # whether e-mail addresses, phone numbers and the like are not counted

    @classmethod
    def fit(cls, table: Table, positions: Sequence[int], most: int, progress: Progress) -> tuple[Self, Rows]:
        parts, n_rows = [], 0
        for _, texts in documents(table, positions):
            parts.append(count_words(remove_identifiers(texts)))
            n_rows += len(texts)
            progress.update(None, f"{n_rows:,} documents")
        if not any(len(words) for _, words in parts):
            raise InputError(f"{table.origin} has no words of two or more letters. Give it some text.")
        every = pa.concat_arrays([words for _, words in parts]).dictionary_encode()
        numbers = np.split(
            np.asarray(every.indices), np.cumsum([len(words) for _, words in parts[:-1]], dtype=int)
        )
        uses = np.zeros(len(every.dictionary), np.int64)
        for (counts, _), own in zip(parts, numbers, strict=True):
            uses[own] += np.bincount(counts.indices, minlength=len(own))
        kept = _vocabulary(every.dictionary, uses, n_rows, most)
        places = np.full(len(uses), -1, np.int32)
        places[kept] = np.arange(len(kept))
        words = every.dictionary.take(kept).to_numpy(zero_copy_only=False)
        weights = (1 + np.log((1 + n_rows) / (1 + uses[kept]))).astype(np.float32)
        codec = cls(
            Corpus.of(table, positions), Layout(), form_of(table), words, weights, removes_identifiers=True
        )
        blocks = [
            codec._weighted(counts, places[own]) for (counts, _), own in zip(parts, numbers, strict=True)
        ]
        return codec, Rows.of(stack(blocks))

    @property
    def vocabulary_size(self) -> int:
        return len(self.words)

    @cached_property
    def _known(self) -> Any:
        return pa.array(self.words, pa.string())

    def _weighted(self, counts: Matrix, places: Array) -> Matrix:
        rows = _renumbered(counts, places, len(self.words))
        rows.sort_indices()  # so that a document's sums are the same in any batch
        rows.data = (1 + np.log(rows.data)) * self.weights[rows.indices]
        sizes = np.diff(rows.indptr)
        lengths = np.sqrt(np.add.reduceat(rows.data**2, rows.indptr[:-1][sizes > 0]))
        rows.data /= np.repeat(lengths, sizes[sizes > 0])
        return rows

    def parts(self, data: Dataset) -> Iterator[Part]:
        n_unknown = 0
        for texts, carried in self.texts(data):
            counts, words = count_words(remove_identifiers(texts) if self.removes_identifiers else texts)
            rows = self._weighted(counts, np.asarray(pc.index_in(words, self._known).fill_null(-1)))
            n_unknown += int(np.sum((np.diff(rows.indptr) == 0) & (np.diff(counts.indptr) > 0)))
            yield Part(rows, carried)
        if n_unknown:
            note(f"{data.origin}: read {counted(n_unknown, 'document')} without any known word as empty.")

    def top_words(self, weights: Matrix, count: int = USUAL_TOP_WORDS) -> list[list[str]]:
        """For each row, the words with the largest weights above zero, the largest first."""
        weights, count = dense(weights), min(count, len(self.words))
        top = np.sort(np.argpartition(-weights, count - 1, axis=1)[:, :count])
        top = np.take_along_axis(top, np.argsort(-np.take_along_axis(weights, top, 1), kind="stable"), 1)
        sizes = np.take_along_axis(weights, top, 1)
        is_real = sizes > 1e-4 * sizes[:, :1].clip(0)  # and not rounding noise
        return [self.words[row[real]].tolist() for row, real in zip(top, is_real, strict=True)]

    def summarize_documents(self, rows: Matrix) -> list[str]:
        """For each sparse TF-IDF row, its top words separated by commas."""
        rows, summaries = sparse.csr_array(rows), []
        for start, stop in pairwise(rows.indptr):
            order = np.argsort(-rows.data[start:stop], kind="stable")[:USUAL_TOP_WORDS]
            summaries.append(", ".join(self.words[rows.indices[start:stop][order]]))
        return summaries

    def restore(self, view: Array, carried: Any) -> Chunk:
        words = pa.array(map(" ".join, self.top_words(view)), pa.string())
        chunk = Chunk(pa.table({TOP_WORDS: words}))
        return chunk if carried is None else chunk.after(carried)

    def describe(self) -> str:
        return f"documents, as TF-IDF weights of {counted(len(self.words), 'word')}"


def _vocabulary(words: Any, uses: Array, n_rows: int, most: int) -> Array:
    """The most used words, less stop words, single uses and rare numbers, as long as that leaves some."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    is_kept = np.ones(len(words), bool)
    is_telling = ~np.asarray(pc.is_in(words, pa.array(list(ENGLISH_STOP_WORDS))))
    has_number = np.asarray(pc.match_substring_regex(words, r"\d{3}"))
    is_rare_number = has_number & (uses <= _MAX_RARE_NUMBER_DOCUMENTS)
    for is_wanted in (~is_rare_number, is_telling, uses >= (1 if n_rows < _FEW_DOCUMENTS else 2)):
        is_kept = is_kept & is_wanted if (is_kept & is_wanted).sum() >= 2 else is_kept
    kept = np.flatnonzero(is_kept)
    order = pc.sort_indices(
        pa.table({"rarity": -uses[kept], "word": words.take(kept)}),
        [("rarity", "ascending"), ("word", "ascending")],
    )
    return np.asarray(kept[np.asarray(order)[:most]])
