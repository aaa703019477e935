"""`lowdim denoise`, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lowdim.cli import printing
from lowdim.cli.arguments import Data, Json, OutputOrFolder, Quiet, Raw, check_outputs, with_read_options
from lowdim.cli.models import open_model
from lowdim.cli.report import LabelBy, NoRows, ReportFile, saved
from lowdim.core.errors import InputError, counted
from lowdim.core.launch import is_first_process

if TYPE_CHECKING:
    from lowdim.jobs.restoring.files import Restored

_MOST_LINES = 20
_N_PREVIEWS = 4


@with_read_options
def denoise(
    data: Data,
    output: OutputOrFolder,
    sigma: Annotated[
        float | None,
        Option(metavar="S", help="The size of the noise, in the image's units. Left out, it is measured."),
    ] = None,
    mask: Annotated[
        Path | None,
        Option(metavar="IMAGE", help="Fill in where this is white. Noise is then removed only with --sigma."),
    ] = None,
    model: Annotated[
        Path | None,
        Option("--model", metavar="MODEL", help="Encode and decode rows or images with a fitted model."),
    ] = None,
    report: ReportFile = None,
    label_by: LabelBy = None,
    no_rows: NoRows = False,
    raw: Raw = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **read_options: Any,
) -> None:
    """Remove the noise from images or rows, or fill their gaps."""
    if not is_first_process():  # the job is not shared among workers
        return
    check_outputs([output, report], [data, *filter(None, [mask, model])], folders=True)
    check_outputs([report], [])  # only the output may be a folder
    if model is not None:
        if sigma is not None or mask is not None:
            raise InputError("--sigma and --mask do not apply to a fitted model. Leave them out.")
        n_rows = (opened := open_model(model, quiet)).denoise(data, output, raw=raw, **read_options)
        lines = [f"Wrote {counted(n_rows, 'denoised row')} to {output}."]
        if report:
            from lowdim.report.jobs.denoising import rows_report

            lines.append(saved(rows_report(opened, data, not no_rows, read_options, label_by or ()), report))
        printing.show({"rows": n_rows, "output": str(output)}, lines, as_json)
        return
    from lowdim.jobs.restoring.files import restore_files

    if given := [name.replace("_", "-") for name, value in read_options.items() if value not in (None, [])]:
        raise InputError(f"--{given[0]} applies only with --model, which takes what `lowdim fit` wrote.")
    n_previews = _N_PREVIEWS if report and not no_rows else 0
    results, previews = restore_files(data, output, sigma, mask, not quiet, n_previews)
    lines = [_line(result, is_measured=sigma is None) for result in results[:_MOST_LINES]]
    lines += [f"and {len(results) - _MOST_LINES:,} more, which --json lists"] * (len(results) > _MOST_LINES)
    lines.append(f"Wrote {counted(len(results), 'image')} to {output}.")
    if report:
        from lowdim.report.jobs.denoising import images_report

        lines.append(saved(images_report(results, previews, not no_rows, label_by or ()), report))
    printing.show({"images": [result._asdict() for result in results], "output": str(output)}, lines, as_json)


def _line(result: Restored, is_measured: bool) -> str:
    done = [f"filled {counted(result.filled_pixels, 'pixel')}"] * (
        result.filled_pixels > 0 or result.sigma is None
    )
    if result.sigma is None:
        done.append("left the rest as it was; --sigma removes noise too")
    elif result.sigma == 0 and is_measured:
        done.append("found no noise")
    else:
        source = (
            " (measured)" if result.n_images == 1 else f" (the median of {result.n_images:,} measurements)"
        )
        done.append(f"removed noise of sigma {result.sigma:.4g}" + source * is_measured)
    name = result.file if result.file.isprintable() else repr(result.file)
    return f"{name}, {' x '.join(map(str, result.shape))}: {', and '.join(done)}."
