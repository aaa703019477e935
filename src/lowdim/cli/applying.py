"""The commands that apply a fitted model: `encode`, `decode`, `sample` and `fill`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lowdim.cli import printing
from lowdim.cli.arguments import (
    Data,
    Json,
    ModelFile,
    Output,
    OutputOrFolder,
    Quiet,
    Raw,
    Text,
    check_outputs,
    check_shared_outputs,
    with_read_options,
)
from lowdim.cli.models import open_model
from lowdim.core.errors import counted
from lowdim.core.launch import is_first_process


@with_read_options
def encode(
    model: ModelFile,
    data: Data,
    output: Output,
    text: Text = None,
    raw: Raw = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **read_options: Any,
) -> None:
    """Write the code of each row."""
    read_options["distributed"] = check_shared_outputs([output], [model, data])
    n_rows = open_model(model, quiet).encode(data, output, raw=raw, text=text, **read_options)
    _wrote(n_rows, f"the codes of {counted(n_rows, 'row')}", output, as_json)


@with_read_options
def decode(
    model: ModelFile,
    codes: Annotated[str, Argument(metavar="CODES", help="A file that `lowdim encode` wrote.")],
    output: OutputOrFolder,
    raw: Raw = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **read_options: Any,
) -> None:
    """Turn codes back into rows."""
    read_options["distributed"] = check_shared_outputs([output], [model, codes], folders=True)
    n_rows = open_model(model, quiet).decode(codes, output, raw=raw, **read_options)
    _wrote(n_rows, counted(n_rows, "row"), output, as_json)


def sample(
    model: ModelFile,
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Its extension picks the format. Images can go in a folder, or on one .png sheet.",
        ),
    ],
    count: Annotated[int, Option("--count", "-n", metavar="N", min=1, help="How many rows.")] = 100,
    seed: Annotated[int | None, Option(metavar="S", min=0, help="Another seed gives other rows.")] = None,
    raw: Raw = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Draw new rows or images from a model."""
    if not is_first_process():  # the job is not shared among workers
        return
    check_outputs([output], [model], folders=True)
    open_model(model, quiet).sample(count, output, seed, raw=raw)
    _wrote(count, counted(count, "sample"), output, as_json)


@with_read_options
def fill(
    model: ModelFile,
    data: Annotated[
        str, Argument(metavar="TEXT", help="A quoted sentence with [MASK] in it, or a file of them.")
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="A .txt or a table. Left out, the text is printed."),
    ] = None,
    text: Text = None,
    raw: Raw = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **read_options: Any,
) -> None:
    """Fill in each [MASK] with a masked autoencoder of text."""
    if not is_first_process():  # the job is not shared among workers
        return
    check_outputs([output], [model] if "[MASK]" in data or output is None else [model, data])
    result = open_model(model, quiet).fill(data, output, raw=raw, text=text, **read_options)
    if output is None:
        texts = [result] if isinstance(result, str) else result
        printing.show({"texts": texts}, list(map(printing.printable, texts)), as_json)
    else:
        _wrote(result, counted(result, "document"), output, as_json)


def _wrote(n_rows: int, what: str, output: Path, as_json: bool) -> None:
    printing.show({"rows": n_rows, "output": str(output)}, [f"Wrote {what} to {output}."], as_json)
