import argparse
import fnmatch
import os
import platform
import warnings
from importlib.metadata import version
from pathlib import Path

import threadpoolctl

import lowdim
from benchmarks import (  # noqa: F401  (they register their cases)
    adversarial,
    anomalies,
    autoencoders,
    boltzmann,
    choosing,
    coding,
    commands,
    datasets,
    deep_rica,
    deep_units,
    denoising,
    dictionaries,
    explanations,
    exports,
    few_labels,
    gpu,
    imputing,
    independent,
    jobs,
    kernels,
    linear,
    masked,
    networks,
    projections,
    reports,
    restoring,
    resuming,
    scale,
    separation,
    source_pictures,
    sparse,
    sweep,
    tables,
    text,
    topographic,
    variational,
)
from benchmarks.harness import CASES, show


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", epilog=f"cases: {', '.join(CASES)}")
    parser.add_argument("cases", nargs="*", default=["*"], help="names or patterns; all by default")
    parser.add_argument("--data", type=Path, default=Path("data"), help="see docs/benchmarks.md")
    parser.add_argument("--inputs", default="*", help="a pattern for the inputs of the sweep cases")
    arguments = parser.parse_args()
    if unknown := [pattern for pattern in arguments.cases if not fnmatch.filter(CASES, pattern)]:
        parser.error(f"no case matches {unknown}; the cases are {', '.join(CASES)}")
    datasets.FOLDER, sweep.INPUTS = arguments.data, arguments.inputs
    warnings.simplefilter("ignore", lowdim.DataWarning)

    routines = {library.get("architecture") for library in threadpoolctl.threadpool_info()} - {None}
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "scikit-learn", "torch"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, BLAS kernels {', '.join(routines)}; {libraries}")
    for name in (name for pattern in arguments.cases for name in fnmatch.filter(CASES, pattern)):
        try:
            for title, results in CASES[name]():
                show(f"{name}: {title}", results)
        except datasets.Absent as absent:
            print(f"\n{name}: skipped, since {absent} is not there")


main()
