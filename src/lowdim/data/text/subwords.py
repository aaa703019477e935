"""Documents as sequences of subwords, learned by byte-pair encoding (Sennrich et al. 2016) over bytes.

Every byte is a subword, so any text can be spelled, and spelled back.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from lowdim.core.errors import InputError, counted
from lowdim.core.layout import PADDING, ColumnGroup, Layout
from lowdim.core.progress import Progress
from lowdim.core.rows import Rows
from lowdim.core.settings import check_count
from lowdim.core.types import Array
from lowdim.data.cells.identifier_patterns import remove_identifiers
from lowdim.data.codecs.base import Part
from lowdim.data.datasets import Chunk, Dataset, Table
from lowdim.data.extras import import_extra
from lowdim.data.text.codec import Corpus, TextCodec, documents, form_of

MASK = "[MASK]"

_BYTES = 256
_LARGEST_USUAL_VOCABULARY = 30_000
_WIDEST_ROW = 512
_CELLS_PER_PART = 2**21
_CANDIDATES = 50


def _library() -> Any:
    tokenizers = import_extra("tokenizers", "text", "Learning subwords", "tokenizers<1")
    if not hasattr(tokenizers, "trainers"):
        raise InputError(
            'Subwords need tokenizers before version 1. Install it with: pip install "tokenizers<1"'
        )
    return tokenizers


@dataclass
class SubwordCodec(TextCodec):
    definition: Array  # the tokenizer, as the bytes of its JSON

    @classmethod
    def fit(
        cls, table: Table, positions: Sequence[int], size: int | None, progress: Progress
    ) -> tuple[Self, Rows, Array]:
        """Also gives the rows, which are pieces of documents, and the number of rows of each document."""

        def batches() -> Iterator[list[str]]:
            return (_spaced(texts.to_pylist()) for _, texts in documents(table, positions))

        n_characters = sum(len(text) for texts in batches() for text in texts)
        if not n_characters:
            raise InputError(f"{table.origin} has only empty documents. Give it some text.")
        usual = min(_BYTES + round(2.8 * math.sqrt(n_characters)), _LARGEST_USUAL_VOCABULARY)
        size = usual if size is None else check_count("vocabulary_size", size, least=_BYTES)
        # No subword is learned from an identifier or a long number, so those are spelled in short pieces.
        redacted = (
            _spaced(pc.replace_substring_regex(remove_identifiers(texts), r"\d{5,}", " ").to_pylist())
            for _, texts in documents(table, positions)
        )
        tokenizer = _learned(redacted, min(size, _BYTES + n_characters))
        parts = []
        for texts in batches():
            parts.append(_flat(_ids(tokenizer, texts)))
            progress.update(None, f"{sum(len(lengths) for _, lengths in parts):,} documents")
        ids, lengths = map(np.concatenate, zip(*parts, strict=True))
        # Padding may outweigh the text only a few times over, whatever the longest document.
        width = int(min(lengths.max(), _WIDEST_ROW, max(32, 4 * lengths[lengths > 0].mean())))
        n_pieces = -(-lengths // width)
        sizes = np.full(n_pieces.sum(), width)
        sizes[np.cumsum(n_pieces)[lengths > 0] - 1] = (lengths[lengths > 0] - 1) % width + 1
        layout = Layout((ColumnGroup("token", size=width, levels=tokenizer.get_vocab_size()),))
        definition = np.frombuffer(tokenizer.to_str().encode(), np.uint8)
        codec = cls(Corpus.of(table, positions), layout, form_of(table), definition)
        return codec, Rows.of(_padded(ids, sizes), layout=layout), n_pieces

    @property
    def vocabulary_size(self) -> int:
        return self.layout.groups[0].levels

    @cached_property
    def _tokenizer(self) -> Any:
        return _library().Tokenizer.from_str(self.definition.tobytes().decode())

    def parts(self, data: Dataset) -> Iterator[Part]:
        for texts, carried in self.texts(data):
            sequences = _ids(self._tokenizer, _spaced(texts.to_pylist()))
            for start, stop in _spans(sequences):
                own = None if carried is None else carried.slice(start, stop - start)
                yield Part(_padded(*_flat(sequences[start:stop])), own)

    def spell(self, ids: Sequence[int] | Array) -> str:
        """The text of these subwords. A document's starts with a space."""
        return str(self._tokenizer.decode([int(token) for token in ids if token != PADDING]))

    def filled(self, texts: Sequence[str], candidates: Callable[[Array, Array, int], Any]) -> list[str]:
        """The texts with one subword for each `MASK`. `candidates` is the estimator's."""
        masked = {at: (" " + text).split(MASK) for at, text in enumerate(texts) if MASK in text}
        sequences = []
        for pieces in masked.values():
            # The space before a word is part of its subword.
            spelled = _ids(self._tokenizer, [*(piece.removesuffix(" ") for piece in pieces[:-1]), pieces[-1]])
            sequences.append([token for ids in spelled for token in (*ids, self.vocabulary_size)][:-1])
        guesses: list[Array] = []
        for start, stop in _spans(sequences):
            ids = _padded(*_flat(sequences[start:stop]))
            hidden = ids == self.vocabulary_size
            guesses.extend(candidates(np.where(hidden, 0, ids), hidden, _CANDIDATES)[0])
        results, remaining = list(texts), iter(guesses)
        for at, pieces in masked.items():
            words = [self._best_word(next(remaining), piece.endswith(" ")) for piece in pieces[:-1]]
            results[at] = "".join(chain(*zip(pieces, [*words, ""], strict=True)))[1:]
        return results

    def _best_word(self, guesses: Array, follows_a_space: bool) -> str:
        """The likeliest guess that is made of letters or digits, and is spaced as the gap is."""
        spellings = [self.spell([token]) for token in guesses]
        words = [word for word in spellings if word.strip().isalnum()] or spellings
        return next((word for word in words if word.startswith(" ") == follows_a_space), words[0]).strip()

    def restore(self, view: Array, carried: Any) -> Chunk:
        raise InputError("Text cannot be rebuilt from a masked autoencoder's codes.")

    def describe(self) -> str:
        return f"documents, as sequences from {counted(self.vocabulary_size, 'subword')}"

    def __getstate__(self) -> dict[str, Any]:
        return self._saved_state()


def _learned(batches: Iterator[list[str]], size: int) -> Any:
    tokenizers = _library()
    by_bytes = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.normalizer = tokenizers.normalizers.NFC()
    tokenizer.pre_tokenizer = by_bytes(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size, min_frequency=2, initial_alphabet=by_bytes.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(batches, trainer)
    return tokenizer


def _spaced(texts: Sequence[str]) -> list[str]:
    """With one space in front, so that a first word has the subwords that it has anywhere else."""
    return [text and " " + text for text in map(str.strip, texts)]


def _ids(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]


def _flat(sequences: Sequence[Sequence[int]]) -> tuple[Array, Array]:
    return np.fromiter(chain(*sequences), np.int32), np.fromiter(map(len, sequences), np.int64)


def _padded(ids: Array, lengths: Array) -> Array:
    rows = np.full((len(lengths), max(1, lengths.max())), PADDING, np.int32)
    rows[np.arange(rows.shape[1]) < lengths[:, None]] = ids
    return rows


def _spans(sequences: Sequence[Sequence[int]]) -> Iterator[tuple[int, int]]:
    """Runs of sequences that stay small when they are padded to their longest."""
    start = longest = 0
    for at, sequence in enumerate(sequences):
        longest = max(longest, len(sequence))
        if at > start and (at + 1 - start) * longest > _CELLS_PER_PART:
            yield start, at
            start, longest = at, len(sequence)
    if sequences:
        yield start, len(sequences)
