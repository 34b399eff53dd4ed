"""`gengap-verify`: check a run's certificate from scratch."""

import argparse
from pathlib import Path

from gengap._errors import GengapError
from gengap._files import write_atomically
from gengap.cli._command import command


@command
def main() -> None:
    parser = argparse.ArgumentParser(
        prog="gengap-verify",
        description="Rebuild a run's classifier, count its errors again and recompute its bound.",
    )
    parser.add_argument("run_dirs", type=Path, nargs="+", metavar="run_dir")
    parser.add_argument(
        "--data-root", help="where the data is (default: as stored, or GENGAP_DATA)"
    )
    parser.add_argument("--fresh", action="store_true", help="also estimate with new randomness")
    parser.add_argument(
        "--export",
        type=Path,
        metavar="FILE",
        help="write the deterministic network, or the uncertified mean network, as safetensors",
    )
    arguments = parser.parse_args()
    if arguments.export and len(arguments.run_dirs) > 1:
        raise GengapError("--export writes one network. Name one run.")
    for run_dir in arguments.run_dirs:
        if len(arguments.run_dirs) > 1:
            print(f"\n{run_dir}:", flush=True)
        _verify(run_dir, arguments)


def _verify(run_dir: Path, arguments: argparse.Namespace) -> None:
    # Only now, so that --help need not wait for torch.
    from gengap.pacbayes.proof import pack
    from gengap.runs.certificates import verify_run

    try:
        certified = verify_run(run_dir, arguments.data_root, arguments.fresh)
    except GengapError as error:
        raise GengapError(f"Cannot verify {run_dir}.\n{error}") from error
    verdict = "Verified. With new draws:" if arguments.fresh else "Verified."
    if certified.certificate.refuted:
        verdict = "REFUTED by the test set, although every term is computed correctly."
    print(verdict, certified, sep="\n")
    if arguments.export:
        write_atomically(arguments.export, pack(certified.network().state_dict()))
