"""The options that several commands share, and checks on what was typed."""

import ast
import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lowdim.core.errors import InputError
from lowdim.core.files import user_path
from lowdim.core.launch import launched_workers


def is_named_as_data(path: Path) -> bool:
    from lowdim.data.read.image_search import is_image
    from lowdim.data.read.opening import DATA_SUFFIXES
    from lowdim.data.read.packing import format_of

    return format_of(path) in (*DATA_SUFFIXES, ".txt", ".wav", ".flac", ".edf", ".html") or is_image(path)


def model_name(path: Path | None) -> Path | None:
    """Whoever writes `fit data.csv -o codes.csv` wants codes, and may have a file of that name."""
    if path is not None and is_named_as_data(path):
        raise InputError(
            f"This writes a model, and {path} is the name of another kind of file. Name it "
            f"{path.with_suffix('.lowdim')}. `lowdim encode` then writes its codes."
        )
    return path


Data = Annotated[
    str, Argument(metavar="DATA", help="A table, array, text or image file, a folder, or a quoted glob.")
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `lowdim fit` wrote.")]
AnyModelFile = Annotated[Path, Argument(metavar="MODEL", help="Any file that lowdim has saved.")]
Output = Annotated[Path, Option("--output", "-o", metavar="FILE", help="Its extension picks the format.")]
OutputOrFolder = Annotated[
    Path,
    Option(
        "--output", "-o", metavar="FILE", help="Its extension picks the format. Images can go in a folder."
    ),
]
Dim = Annotated[
    int | None, Option(metavar="N", min=1, help="The length of the code. Left out, it is chosen.")
]
Json = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Raw = Annotated[bool, Option("--raw", help="In a CSV, do not guard text that a spreadsheet would run.")]
Time = Annotated[float | None, Option(metavar="SECONDS", help="Time for the whole fit.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="A parameter of the method.")
]
Columns = Annotated[list[str] | None, Option(metavar="A,B", help="Fit only these columns.")]
Exclude = Annotated[
    list[str] | None, Option(metavar="A,B", help="Do not fit these columns. They are copied to the output.")
]
Categorical = Annotated[list[str] | None, Option(metavar="A,B", help="These columns hold labels.")]
Text = Annotated[list[str] | None, Option(metavar="A,B", help="These columns hold the documents.")]
Scale = Annotated[
    str, Option(metavar="HOW", help="auto, columns (standardise each), none, or counts (log-normalise rows).")
]
Group = Annotated[str | None, Option(metavar="COLUMN", help="Hold out whole groups of rows.")]
Ordered = Annotated[bool, Option("--ordered", help="Hold out the last rows.")]
Save = Annotated[Path | None, Option(metavar="MODEL", callback=model_name, help="Also save what was fitted.")]
Saved = Annotated[Path | None, Option(metavar="MODEL", help="Apply what --save wrote, instead of fitting.")]

READ_OPTIONS: dict[str, Any] = {
    "delimiter": Annotated[
        str | None, Option(metavar="MARK", help="What separates cells: a character, tab or space.")
    ],
    "decimal": Annotated[str | None, Option(metavar="MARK", help="The decimal mark: . or ,")],
    "encoding": Annotated[str | None, Option(metavar="NAME", help="The text encoding, such as shift-jis.")],
    "header": Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row holds names.")
    ],
    "skip_rows": Annotated[int | None, Option(metavar="N", help="Rows to skip above the table.")],
    "day_first": Annotated[bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.")],
    "missing": Annotated[
        list[str] | None, Option(metavar="TEXT", help="One more way of writing a gap, such as -999.")
    ],
    "not_missing": Annotated[
        list[str] | None, Option(metavar="TEXT", help="A real value, such as NA or 999.")
    ],
    "sheet": Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")],
    "key": Annotated[
        str | None,
        Option(metavar="NAME", help="The array of an .npz; a layer, obsm entry or raw of an .h5ad."),
    ],
    "feature_types": Annotated[
        list[str] | None, Option(metavar="A,B", help="The single-cell feature types to fit, or all.")
    ],
    "transpose": Annotated[
        bool | None, Option("--transpose/--no-transpose", help="The samples are the columns.")
    ],
    "image_size": Annotated[
        str | None, Option(metavar="N|HxW", help="Resize image files to N x N, or to height x width.")
    ],
}


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's `**read_options` to Typer as the options that say how a file was saved."""
    signature, kind = inspect.signature(command), inspect.Parameter
    own = [parameter for parameter in signature.parameters.values() if parameter.kind != kind.VAR_KEYWORD]
    added = [
        kind(name, kind.KEYWORD_ONLY, default=None, annotation=form) for name, form in READ_OPTIONS.items()
    ]
    command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return command


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    """NAME=VALUE pairs. A value is a Python literal if it reads as one, and otherwise text."""
    parsed = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not (name and equals):
            raise InputError(f"--set takes NAME=VALUE, such as hidden=512,128, not {setting!r}.")
        try:
            value = ast.literal_eval(
                {"true": "True", "false": "False", "none": "None"}.get(text.lower(), text)
            )
        except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:  # all that it lists
            value = text
        parsed[name.replace("-", "_")] = value
    return parsed


def files_among(*labels: str | None) -> list[str]:
    """Of options that name either a column or a file."""
    return [each for each in labels if each and user_path(each).is_file()]


def check_shared_outputs(
    outputs: Sequence[Path | None], inputs: Sequence[str | Path], *, folders: bool = False
) -> bool:
    """`check_outputs` where only the first of any workers writes. True if there are several."""
    if launched_workers() == 1:
        check_outputs(outputs, inputs, folders=folders)
        return False
    from lowdim.core.workers import join_workers

    with (workers := join_workers()).together():
        check_outputs(outputs if workers.is_first else [], inputs, folders=folders)
    return True


def check_outputs(
    outputs: Sequence[Path | None], inputs: Sequence[str | Path], *, folders: bool = False
) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace another file in use."""
    from lowdim.core.files import writable_file, writable_folder
    from lowdim.core.shards import shard_files
    from lowdim.data.read.image_search import find_images
    from lowdim.data.read.tenx import find_tenx_files
    from lowdim.data.text.reading import find_texts

    read: list[Path] = []
    for entry in inputs:
        if str(entry) == "-" or (
            os.path.exists(entry) and not (os.path.isfile(entry) or os.path.isdir(entry))
        ):
            raise InputError(f"{entry} is a pipe or a device, and data is read more than once. Name a file.")
        try:
            read += find_tenx_files(entry) or (
                found.images if (found := find_images(entry)) else shard_files(entry)
            )
        except InputError:
            if not find_texts(entry):  # a folder may hold nothing else, and a document may be empty
                raise
        if any(output and user_path(output).exists() for output in outputs) and (texts := find_texts(entry)):
            read += texts.files
    written: list[Path] = []
    for output in (user_path(output) for output in outputs if output is not None):
        if folders and output.is_dir():  # the writer replaces nothing in one
            writable_folder(output)
            continue
        writable_file(output)
        if output.resolve() in written or (
            output.exists()
            and any(other.exists() and os.path.samefile(output, other) for other in read + written)
        ):
            raise InputError(
                f"Writing {output} would replace a file that this command uses. Choose another name."
            )
        written.append(output.resolve())
