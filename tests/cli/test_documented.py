"""The command lines that the README, the docs and the help show."""

import re
import shlex
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.main import get_command

from lowdim.cli.app import EXAMPLES, app
from lowdim.cli.main import main
from lowdim.model.methods import METHODS
from tests.reference import curved

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
COMMANDS = get_command(app).commands
# Pages whose lines need only the files that `stand_in` makes.
RUN = ["README.md", "choosing.md", "compare.md", "report.md", "compress.md"]
RUN_IN_FULL = ["anomalies.md", "few-labels.md", "impute.md", "kernel-pca.md"]


def text_of(page):
    return re.sub(r"```python\n.*?```", "", PAGES[page].read_text(encoding="utf-8"), flags=re.DOTALL)


def whole_lines(page):
    """The words of each line of a code block that starts with `lowdim`."""
    text = text_of(page).replace("\\\n", " ")
    code = "\n".join([*re.findall(r"```\w*\n(.*?)```", text, re.DOTALL), *re.findall(r"(?m)^    .*", text)])
    lines = re.findall(r"(?m)^ *(?:\$ )?lowdim (.*)", code)
    return [shlex.split(re.sub(r"\[(--[^]]*)\]", r"\1", line), comments=True) for line in lines]


def parsed(words):
    assert words[0] in COMMANDS, words
    options = COMMANDS[words[0]].make_context(words[0], words[1:]).params
    assert options.get("method") in (None, "auto", *METHODS), words
    return options


@pytest.mark.parametrize("page", PAGES)
def test_every_command_and_option_exists(page):
    for words in whole_lines(page):
        parsed(words)
    for name, rest in re.findall(r"`lowdim ([a-z]+)([^`]*)`", text_of(page)):
        own = {flag for each in COMMANDS[name].params for flag in (*each.opts, *each.secondary_opts)}
        assert {*re.findall(r"(?<![\w-])--?[a-z][a-z-]*", rest)} <= own | {"-h", "--help"}, (name, rest)


def test_the_examples_in_the_help_are_right():
    for command, example in EXAMPLES.items():
        parsed([command.__name__, *shlex.split(example)])


def test_every_command_and_method_is_in_the_manual():
    assert [name for name in COMMANDS if f"`lowdim {name}" not in text_of("usage.md")] == []
    assert [name for name in METHODS if f"`{name}`" not in text_of("choosing.md")] == []


def stand_in(path):
    rows, generator = curved(80), np.random.default_rng(0)
    if path.suffix == ".csv":
        kinds = np.where(rows[:, 0] > np.median(rows[:, 0]), "high", "low")
        table = pd.DataFrame(rows).add_prefix("x").assign(diagnosis=kinds, species=kinds)
        table.mask(generator.random(table.shape) < 0.01).to_csv(path, index=False)
    elif path.suffix == ".npy":
        np.save(path, generator.normal(size=(90, 80)).astype(np.float32))
    elif path.suffix == ".png":
        Image.fromarray(generator.integers(100, 120, (24, 24), dtype=np.uint8)).save(path)
    else:
        assert path.suffix == ".edf", f"No earlier line writes {path}."
        signals = generator.normal(size=(4, 4)) @ generator.laplace(size=(4, 2000))
        edfio.Edf([edfio.EdfSignal(each, 100, label=f"C{at}") for at, each in enumerate(signals)]).write(path)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "page", [*RUN, *(pytest.param(page, marks=pytest.mark.full) for page in RUN_IN_FULL)]
)
def test_the_lines_run_in_turn(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lines = [words for words in whole_lines(page) if words[0] != "demo"]  # which has a test of its own
    assert lines
    for words in lines:
        options = parsed(words)
        for name in ("data", "vectors", "signals"):
            for path in map(Path, np.atleast_1d(options.get(name) or []).tolist()):
                if not path.exists():
                    stand_in(path)
        hurry = ["--time", "0.2"] if "time" in options and not options.get("model") else []
        with pytest.raises(SystemExit) as ending:
            main([*words, *hurry])
        assert ending.value.code == 0, (words, capsys.readouterr().err)
        written = [options.get(name) for name in ("output", "save", "report")]
        assert all(Path(path).exists() for path in written if path), words
