"""`lowdim separate`, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import lowdim
from lowdim.cli import printing
from lowdim.cli.arguments import (
    Columns,
    Exclude,
    Json,
    Quiet,
    Raw,
    Save,
    Saved,
    Settings,
    check_outputs,
    parse_settings,
    with_read_options,
)
from lowdim.cli.models import load
from lowdim.cli.report import NoRows, ReportFile, write_job_report
from lowdim.core.errors import counted, listing
from lowdim.core.launch import is_first_process

if TYPE_CHECKING:
    from lowdim.jobs.separation import Separation


@with_read_options
def separate(
    signals: Annotated[
        list[str],
        Argument(metavar="SIGNALS", help="Audio files, an EDF or BDF file, a table or an array."),
    ],
    output: Annotated[
        Path,
        Option(
            "--output", "-o", metavar="FILE", help="Its extension picks the format. A folder gets WAV files."
        ),
    ],
    dim: Annotated[
        int | None, Option(metavar="N", min=1, help="The number of sources. Left out, it is the rank.")
    ] = None,
    drop: Annotated[
        list[str] | None, Option(metavar="0,3", help="Write the recording without these sources, or none.")
    ] = None,
    rate: Annotated[
        float | None, Option(metavar="HZ", help="Samples a second, for a table or array without times.")
    ] = None,
    settings: Settings = None,
    save: Save = None,
    model: Saved = None,
    report: ReportFile = None,
    no_rows: NoRows = False,
    columns: Columns = None,
    exclude: Exclude = None,
    raw: Raw = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **read_options: Any,
) -> None:
    """Split a recording into sources, or take some of them out."""
    from lowdim.core.settings import check_parameters
    from lowdim.data.signals.files import signal_files

    if not is_first_process():  # the job is not shared among workers
        return
    check_outputs([output, save, report], [*signal_files(signals), *filter(None, [model])], folders=True)
    check_outputs([save, report], [])  # only the output may be a folder
    parts = [part for text in drop or () for part in text.replace(",", " ").split() or [text]]
    requested: list[Any] = [int(part) if part.isdecimal() else part for part in parts]
    options: dict[str, Any] = {"n_components": dim, "rate": rate, "raw": raw}
    options["drop"] = [] if requested == ["none"] else requested or None
    options |= {"columns": columns, "exclude": exclude, "verbose": not quiet, **read_options}
    parameters = parse_settings(settings or ())
    check_parameters(parameters, lowdim.ICA())
    saved = load(model) if model else None
    separation = lowdim.separate(signals, output, model=saved, **options | parameters)
    what = counted(separation.ica.n_components_, "source")
    dropped_sources = sorted(set(options["drop"] or ()))
    if options["drop"] is not None:
        what = _describe_cleaning(dropped_sources)
    lines = [*_lines(separation), "", f"Wrote {what} to {output}."]
    if save:
        separation.save(save)
        lines.append(f"Wrote {save}.")
    lines += write_job_report(separation, signals, report, no_rows, rate=rate, **read_options)
    figures = _facts(separation) | {"dropped": dropped_sources, "output": str(output)}
    printing.show(figures, lines, as_json)


def describe(separation: Separation) -> printing.Description:
    return printing.Description(_facts(separation), _lines(separation), _contents(separation))


def _describe_cleaning(dropped_sources: list[int]) -> str:
    if not dropped_sources:
        return "the recording with all its sources"
    plural = "s" * (len(dropped_sources) > 1)
    return f"the recording without source{plural} {', '.join(map(str, dropped_sources))}"


def _facts(separation: Separation) -> dict[str, Any]:
    return {
        "method": "ica",
        "samples": separation.n_samples,
        "rate": separation.rate,
        "channels": separation.channels,
        "sources": [source._asdict() for source in separation.summary()],
        "parameters": separation.ica.get_params(deep=False),
    }


def _lines(separation: Separation) -> list[str]:
    sources = separation.summary()
    rows = [("source", "share of power", "kurtosis", "strongest channel", "stability")]
    for number, share, kurtosis, channel, stability in sources:
        percent = f"{share:.1%}" if share >= 0.001 else f"{share:.4%}"
        rows.append((str(number), percent, f"{kurtosis:z.1f}", channel, f"{stability or 0:.2f}"))
    size = 4 if sources[0].stability is None else 5
    rate = f" at {separation.rate:,g} Hz" if separation.rate else ""
    return [
        f"Fitted on {separation.n_samples:,} samples of {len(separation.channels):,} channels{rate}.",
        "",
        *printing.aligned([row[:size] for row in rows], ">>><>"[:size]),
    ]


def _contents(separation: Separation) -> str:
    names = listing(separation.channels, printing.MOST_COLUMNS)
    return f"The file holds no samples, but has the names of the channels: {names}."
