"""`gengap-data`: fetch a data set ahead of time."""

import argparse

from gengap.cli._command import command
from gengap.data import FOLDERS, data_root, download, load_data


@command
def main() -> None:
    parser = argparse.ArgumentParser(
        prog="gengap-data", description="Fetch a data set, for nodes without a network."
    )
    parser.add_argument("name", choices=list(FOLDERS))
    parser.add_argument("--root", help="where to put it (default: GENGAP_DATA or ~/.cache/gengap)")
    parser.add_argument("--mirror", help="a URL that holds the original files")
    arguments = parser.parse_args()
    root = data_root(arguments.root)
    folder = download(arguments.name, root, arguments.mirror)
    data = load_data(arguments.name, root)
    print(f"{len(data.train):,} training and {len(data.test):,} test examples in {folder}")
