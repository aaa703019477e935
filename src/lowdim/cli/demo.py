"""`lowdim demo`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option

from lowdim.core.files import replacing, user_path

_FILES = ("digits.npy", "labels.csv", "digits.lowdim", "codes.csv", "back.npy", "report.html")


def demo(
    context: Context,
    folder: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Where to write.")] = Path(
        "lowdim-demo"
    ),
) -> None:
    """Fit, encode and decode sample digits, and write a report."""
    import numpy as np
    from sklearn.datasets import load_digits

    (folder := user_path(folder)).mkdir(parents=True, exist_ok=True)
    data, labels, model, codes, back, report = (str(folder / name) for name in _FILES)
    digits = load_digits()
    with replacing(data) as images, replacing(labels) as table, images.open("wb") as file:
        np.save(file, digits.images.astype(np.uint8))
        np.savetxt(table, digits.target, "%d", header="digit", comments="")
    for words in (
        ["fit", data, "--dim", "8", "--set", "max_epochs=60", "-o", model],
        ["encode", model, data, "-o", codes],
        ["decode", model, codes, "-o", back],
        ["report", model, data, "--label", labels, "-o", report],
    ):
        print(f"$ lowdim {shlex.join(words)}", flush=True)
        if code := context.find_root().command.main(words, "lowdim", standalone_mode=False):
            raise Exit(code)
        print()
    print(f"Open {report} in a browser.")
