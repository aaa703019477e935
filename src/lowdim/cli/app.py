"""The table of commands. Each imports what it needs only when it runs, so that `--help` is instant."""

from collections.abc import Callable
from typing import Annotated

from typer import Exit, Option, Typer

import lowdim
from lowdim.cli.applying import decode, encode, fill, sample
from lowdim.cli.compare import compare
from lowdim.cli.demo import demo
from lowdim.cli.export import export
from lowdim.cli.fit import fit
from lowdim.cli.info import info
from lowdim.cli.jobs.anomalies import anomalies
from lowdim.cli.jobs.classify import classify
from lowdim.cli.jobs.compress import compress
from lowdim.cli.jobs.denoise import denoise
from lowdim.cli.jobs.impute import impute
from lowdim.cli.jobs.separate import separate
from lowdim.cli.jobs.units import units
from lowdim.cli.report import report
from lowdim.cli.usage import Command

EXAMPLES: dict[Callable[..., None], str] = {
    demo: "-o lowdim-demo",
    fit: "data.csv -o data.lowdim --report data.html",
    encode: "data.lowdim new.csv -o codes.csv",
    decode: "data.lowdim codes.csv -o back.csv",
    compare: "data.csv --time 60 -o best.lowdim --report best.html",
    report: "data.lowdim new.csv -o new.html",
    info: "data.lowdim",
    anomalies: "data.csv -o checked.csv",
    impute: "data.csv -o filled.csv",
    classify: "data.csv --label diagnosis -o classes.csv",
    separate: "eeg.edf --drop 0,3 -o cleaned.edf",
    denoise: "photo.png -o clean.png",
    compress: "vectors.npy --dim 64 -o short.npy --save map.lowdim",
    sample: "vae.lowdim -n 1000 -o synthetic.csv",
    fill: 'reviews.lowdim "The battery [MASK] two days"',
    units: "data.lowdim data.csv -o units.html",
    export: "map.lowdim --to onnx -o map.onnx",
}

app = Typer(
    help="Learn short codes from unlabelled data, and put them to work.",
    epilog="Start with `lowdim demo`. `lowdim COMMAND -h` gives an example and the options.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command, example in EXAMPLES.items():
    # Without a short help, a narrow terminal cuts the sentence off.
    app.command(cls=Command, epilog=example, short_help=command.__doc__)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"lowdim {lowdim.__version__}")
        raise Exit


@app.callback()
def _common(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass
