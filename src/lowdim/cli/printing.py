"""A command's figures, as lines for people or JSON for scripts."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lowdim.core.launch import is_first_process
from lowdim.core.terminal import aligned as aligned
from lowdim.core.terminal import printable as printable

if TYPE_CHECKING:
    from lowdim.api.model import Model

MOST_COLUMNS = 100
_MOST_COMPONENTS = 20


class Description(NamedTuple):
    """What a job has fitted."""

    facts: dict[str, Any]
    lines: list[str]
    contents: str  # of its file


def show(figures: dict[str, Any], lines: Sequence[str], as_json: bool) -> None:
    if is_first_process():
        # Flushed here, where a reader that has gone away, such as `head`, ends the command quietly.
        print(_strict_json(figures) if as_json else "\n".join(lines), flush=True)


def _strict_json(figures: dict[str, Any]) -> str:
    """JSON has no NaN or infinity, so those become null."""
    loose = json.dumps(
        figures, default=lambda value: value.tolist() if hasattr(value, "tolist") else repr(value)
    )
    return json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=2)


def holds_training_rows(model: Model) -> bool:
    return bool(getattr(model.estimator, "holds_training_rows", False))


def _text_facts(model: Model) -> dict[str, Any]:
    from lowdim.model.text import top_words

    if (size := getattr(model.codec, "vocabulary_size", None)) is None:
        return {}
    words = top_words(model.estimator, model.codec)
    return {"vocabulary_size": size, "holds_words": True} | ({} if words is None else {"top_words": words})


def _word_lines(model: Model) -> list[str]:
    from lowdim.model.text import top_words

    if (words := top_words(model.estimator, model.codec, first=_MOST_COMPONENTS)) is None:
        return []
    rows = [(name, " ".join(own)) for name, own in zip(model._code_names(), words, strict=False)]
    n_more = model.n_components - len(rows)
    more = [f"and {n_more:,} more, which --json lists"] * (n_more > 0)
    return ["", *aligned([("component", "top words"), *rows], "<<"), *more, ""]


def saved_line(model: Model, output: object) -> str:
    return f"Wrote {output}." + " The model file holds training rows." * holds_training_rows(model)


def facts(model: Model) -> dict[str, Any]:
    return _text_facts(model) | {
        "method": model.method,
        "n_components": model.n_components,
        "data": model.codec.describe(),
        "rows": model.summary.n_rows,
        "held_out_rows": model.summary.n_held_out,
        "refitted_on_all_rows": model.summary.is_refitted,
        **model.summary.get_headline_figures(),
        "trials": [trial.numbers() for trial in model.summary.trials],
        "not_compared": model.summary.failures,
        "code_sizes": model.summary.sizes and model.summary.sizes.numbers(),
        "findings": model.estimator.findings(),
        "columns": [column._asdict() for column in model.codec.column_notes()],
        "parameters": model.estimator.get_params(deep=False),
        "holds_training_rows": holds_training_rows(model),
    }


def fit_lines(model: Model) -> list[str]:
    summary = model.summary
    count = f"{summary.n_rows:,} " if summary.n_rows else ""
    lines = [f"Data: {count}{model.codec.describe()}. Code length: {model.n_components}."]
    lines += [*[""] * bool(summary.trials), *summary.lines(), *filter(None, [model.findings()])]
    return [*lines, *_word_lines(model)]
