"""The report: one HTML file that needs no network, or the same as JSON."""

import html
import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import plotly.offline

from lowdim.core.files import replacing
from lowdim.core.types import FilePath
from lowdim.core.version import __version__
from lowdim.report.blocks import Heading, Section

_CONTENTS = {
    "rows": "shows rows of the data",
    "values": "holds no rows of the data, but shows labels, ranges, words or patterns learned from them",
    "figures": "holds no rows of the data",
}


class Report:
    """What `Model.report` and `make_report` give. A notebook shows it.

    Attributes
    ----------
    findings, warnings : list of str
        The sentences that the page opens with.
    html, json : str
    holds_rows : bool
        Whether it shows rows of the data. `contents` says so in words.
    figures : dict
        Each chart, table and sheet of images as a Plotly figure, by name.
    """

    def __init__(self, heading: Heading, sections: Iterable[Section | None], rows: bool) -> None:
        # Sections leave rows out themselves, to save the work. This is what guarantees it.
        found = [each for each in sections if each and (rows or each.reveals == "figures")]
        self._heading, self._sections = heading, [each for each in found if each.blocks]
        self.findings = [finding for each in found for finding in each.findings]
        self.warnings = [warning for each in found for warning in each.warnings]
        self.reveals = next(
            level for level in _CONTENTS if level in {"figures", *(each.reveals for each in found)}
        )
        self.holds_rows, self.contents = self.reveals == "rows", _CONTENTS[self.reveals]

    def as_dict(self) -> dict[str, Any]:
        """All that the page shows, in JSON's types."""
        sections = [
            {
                "title": section.title,
                "note": section.note,
                "reveals": section.reveals,
                "is_narrow": section.is_narrow,
                "blocks": [block.as_dict() for block in section.blocks],
            }
            for section in self._sections
        ]
        return {
            "title": self._heading.title,
            "subtitle": self._heading.subtitle,
            "findings": self.findings,
            "warnings": self.warnings,
            "holds_rows": self.holds_rows,
            "facts": json.loads(json.dumps(self._heading.facts), parse_constant=lambda _: None),
            "sections": sections,
            "version": __version__,
        }

    @cached_property
    def json(self) -> str:
        return json.dumps(self.as_dict(), allow_nan=False)

    @cached_property
    def figures(self) -> dict[str, Any]:
        return {block.name: block.figure() for section in self._sections for block in section.blocks}

    @cached_property
    def html(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("lowdim.report"),
            autoescape=True,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
        page = self.as_dict()
        blocks = [block for section in page["sections"] for block in section["blocks"]]
        library = plotly.offline.get_plotlyjs() if any("plotly" in block for block in blocks) else ""
        return environment.get_template("report.html").render(page, plotly=library, contents=self.contents)

    def save(self, path: FilePath) -> None:
        """Write the page, or JSON if the name ends in .json."""
        written = self.json if Path(path).suffix.lower() == ".json" else self.html
        with replacing(path) as temporary:
            temporary.write_text(written, encoding="utf-8", errors="replace")  # a file's name may be bytes

    def __repr__(self) -> str:
        return f"<Report: {self._heading.title}>"

    def _repr_html_(self) -> str:
        return (
            f'<iframe srcdoc="{html.escape(self.html)}" sandbox="allow-scripts" title="lowdim report" '
            'width="100%" height="900" style="border: 0"></iframe>'
        )
