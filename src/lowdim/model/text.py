"""What only a model of text can do."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from lowdim.core.errors import note
from lowdim.data.codecs.base import Codec
from lowdim.data.datasets import Chunk, Dataset
from lowdim.data.text.subwords import MASK, SubwordCodec
from lowdim.data.text.words import USUAL_TOP_WORDS, WordCodec


def top_words(
    estimator: Any, codec: Codec, count: int = USUAL_TOP_WORDS, first: int | None = None
) -> list[list[str]] | None:
    """Those of the `first` components, or of all. None unless the components are weights of words."""
    if not isinstance(codec, WordCodec) or (components := getattr(estimator, "components_", None)) is None:
        return None
    return codec.top_words(components[:first], count)


def filled(estimator: Any, codec: SubwordCodec, data: Dataset) -> Iterator[Chunk]:
    """The documents with their masks filled in, after any other columns."""
    name, has_masks = " and ".join(codec.corpus.text_names), False
    for batch, carried in codec.texts(data):
        texts = batch.to_pylist()
        has_masks = has_masks or any(MASK in text for text in texts)
        chunk = Chunk(pa.table({name: codec.filled(texts, estimator.candidates)}))
        yield chunk if carried is None else chunk.after(carried)
    if not has_masks:
        note(f"{data.origin} has no {MASK}, so nothing was filled in.")
