"""How a command explains itself: its options in sections, and advice on too many arguments."""

from typing import Any

from typer.core import TyperCommand

from lowdim.cli.arguments import READ_OPTIONS
from lowdim.core.errors import listing

_SECTIONS = {
    "Columns and rows": ("columns", "exclude", "categorical", "scale", "text", "group", "ordered"),
    "How the file was saved, if that is guessed wrongly": tuple(READ_OPTIONS),
}


class Command(TyperCommand):
    allow_extra_args = True  # to be refused below, with advice

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if extra := super().parse_args(ctx, args):
            ctx.fail(
                f"Too many arguments: {listing(extra, 3)}. An output goes after -o, and several files "
                "are given as a glob in quotes, such as 'parts/*.csv'."
            )
        return []

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {
            name: [] for name in ("Arguments", "Options", *_SECTIONS)
        }
        for each in self.get_params(ctx):
            if each.param_type_name == "argument":
                sections["Arguments"].append((each.metavar or "", getattr(each, "help", "")))
            elif record := each.get_help_record(ctx):
                title = next((title for title, names in _SECTIONS.items() if each.name in names), "Options")
                sections[title].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Nothing: the epilog is the example, which comes before the long list of options."""

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        super().format_help_text(ctx, formatter)
        with formatter.section("Example"):
            formatter.write(f"  lowdim {self.name} {self.epilog}\n")
