"""The largest inputs that are accepted. Each is checked before the input is loaded."""

from lowdim.core.errors import InputError

TABLE_COLUMNS = 250_000
CELL_BYTES = 1_000_000
DOCUMENT_CHARACTERS = 100_000_000
VALUES_PER_ROW = 2**27  # a colour image of 44 megapixels
LARGEST_NUMBER = 1e150  # in a table, since squares must add up in float64
_FREE_CELLS = 2**22
_MAX_VALUES_PER_BYTE = 2**15  # of a TIFF stack: above the compression ratio of a blank scanned page


def check_table_width(n_columns: int, origin: object) -> None:
    if n_columns > TABLE_COLUMNS:
        raise InputError(
            f"{origin} has {n_columns:,} columns, over the limit of {TABLE_COLUMNS:,} for a table. "
            "Save it as a matrix (.npy, .npz, .mtx or .h5ad)."
        )


def check_row_size(n_values: int, origin: object) -> None:
    if n_values > VALUES_PER_ROW:
        raise large_row(f"{n_values:,}", origin)


def get_max_cells(n_bytes: int) -> int:
    """The largest extent, in rows times columns, of a file of `n_bytes`."""
    return _FREE_CELLS + 16 * n_bytes


def check_stack_size(n_values: int, n_bytes: int, origin: object) -> None:
    """Sparse or shared strips let a small TIFF declare any number of large pages."""
    if n_values > 4 * VALUES_PER_ROW + _MAX_VALUES_PER_BYTE * n_bytes:
        raise InputError(
            f"{origin} declares {n_values:,} values in {n_bytes:,} bytes, over the limit of "
            f"{_MAX_VALUES_PER_BYTE:,} values per byte. Split the stack into several files."
        )


def check_filled(n_cells: int, n_bytes: int, origin: object, remedy: str) -> None:
    """A small file must not stand for a vast and empty extent, which would be held in memory."""
    if n_cells > get_max_cells(n_bytes):
        raise InputError(f"{origin} spans {n_cells:,} places, but holds only {n_bytes:,} bytes. {remedy}")


def check_document(text: str, origin: object) -> None:
    if len(text) >= DOCUMENT_CHARACTERS:
        raise InputError(
            f"{origin} has a document over the limit of {DOCUMENT_CHARACTERS:,} characters. Split it up."
        )


def large_row(count: str, origin: object) -> InputError:
    return InputError(
        f"{origin} has {count} values in each row or image, over the limit of {VALUES_PER_ROW:,}. "
        "Scale the images down, or cut them into tiles."
    )


def long_cell(origin: object, place: str) -> InputError:
    return InputError(
        f"{origin}: a cell {place} is over the limit of {CELL_BYTES:,} bytes. "
        "Shorten it, or close the quote that opens it."
    )
