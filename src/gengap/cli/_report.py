"""`gengap-report`: tables, figures and a page from run folders."""

import argparse
from pathlib import Path

from gengap.cli._command import command, short_path


@command
def main() -> None:
    parser = argparse.ArgumentParser(
        prog="gengap-report", description="Report on all runs under a folder, finished or not."
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path, help="where to write (default: FOLDER/report)")
    parser.add_argument("--title", help="a heading for the page and for every figure")
    arguments = parser.parse_args()
    report_on(arguments.folder, arguments.output, arguments.title)


def report_on(folder: Path, output: Path | None = None, title: str | None = None) -> None:
    """Write a report, and print its notices and its address.

    Args:
        folder: Holds the runs, at any depth.
        output: Where the report goes; by default `report` in `folder`.
        title: A heading for the page and for every figure.

    Raises:
        GengapError: If the folder holds no run, or a link would lead the report out of it.
    """
    from gengap.report import write_report  # Here, so that a sweep starts without pandas.

    for line in write_report(folder, output, title):
        print(line)
    print(f"Report: {short_path((output or folder / 'report') / 'index.html')}")
