"""Whether data is to be fitted as text, and which columns of a table hold it."""

from collections.abc import Sequence
from typing import Literal

from lowdim.core.errors import InputError, listing, note
from lowdim.data.codecs.guessing import guess_fields
from lowdim.data.datasets import Dataset, Table
from lowdim.data.options import ColumnOptions
from lowdim.data.text import prose
from lowdim.data.text.reading import TEXT, Documents

# How much a method wants text: it takes nothing else, or it was made for text, or any numbers will do.
type Appetite = Literal["only", "gladly", "if nothing else"]

_WORDS_IN_A_SENTENCE = 8  # more than a name or an address has


def text_columns(
    data: Dataset, named: Sequence[str], options: ColumnOptions, appetite: Appetite
) -> list[int]:
    """The positions of the columns to fit as text, or none if the data is to be fitted as numbers."""
    if isinstance(data, Documents):
        return [data.names.index(TEXT)]
    if not isinstance(data, Table):
        if named or appetite == "only":
            raise InputError(f"{data.origin} holds numbers, not text. For those, use --method truncated-svd.")
        return []
    if named or (options.columns and appetite == "only"):
        return sorted(data.positions(named or options.columns, "text" if named else "columns"))
    excluded = data.positions([*options.exclude, *options.categorical], "exclude")
    cells = {at: texts for at, texts in prose.prose_columns(data).items() if at not in excluded}
    varied = [at for at, texts in cells.items() if prose.is_varied(texts)]
    if options.columns:
        chosen = data.positions(options.columns, "columns")
        return sorted(chosen) if chosen <= {*varied} and not options.categorical else []
    if appetite == "only" and not cells:
        raise InputError(
            f"{data.origin} has no column of free text among {listing(data.names)}. "
            "Name the one that holds the documents with --text."
        )
    is_wordy = sum(prose.mean_words(cells[at]) for at in varied) >= _WORDS_IN_A_SENTENCE
    is_wanted = appetite == "only" or (appetite == "gladly" and is_wordy)
    # One column beside whole sentences is their label: there is nothing in it to shorten.
    if not is_wanted and (
        not cells or sum(field.is_fitted for field in guess_fields(data, options)) > is_wordy
    ):
        if is_wordy:
            note(
                f"To fit the text of {listing(data.names[at] for at in varied)} instead, name it with --text."
            )
        return []
    found = varied or list(cells)
    note(
        f"Read the free text of {listing(data.names[at] for at in found)}. Choose other columns with --text."
    )
    return found
