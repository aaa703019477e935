"""`lowdim export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import lowdim
from lowdim.cli import printing
from lowdim.cli.arguments import Json, ModelFile, check_outputs
from lowdim.core.errors import counted, listing
from lowdim.core.launch import is_first_process


def export(
    model: ModelFile,
    to: Annotated[str, Option(metavar="FORMAT", help="onnx, npz, faiss, sentence-transformers or saelens.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="PATH", help="A file, or for the last two formats a folder.")
    ],
    dtype: Annotated[str, Option(metavar="TYPE", help="auto, float32 or float64.")] = "auto",
    complete_rows: Annotated[
        bool, Option("--complete-rows", help="The data had gaps, but the rows to be encoded have none.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a model for another library, which then gives the same codes."""
    if not is_first_process():  # the job is not shared among workers
        return
    check_outputs([output], [model], folders=True)
    written = lowdim.export(lowdim.load(model), to, output, dtype=dtype, complete_rows=complete_rows)
    shape = " x ".join(f"{side:,}" for side in written.row_shape)
    lines = [
        f"Wrote {output}. It takes rows of {shape} in {written.dtype}, "
        f"and gives codes of {counted(written.n_components, 'number')}.",
        *[f"The columns, in order: {listing(written.columns, printing.MOST_COLUMNS)}."]
        * bool(written.columns),
        f"In a check, its codes differed from lowdim's by at most {written.error:.1g} of their size.",
    ]
    facts = written._asdict() | {"format": to, "output": str(output)}
    del facts["path"]
    printing.show(facts, lines, as_json)
