"""`gengap-verify`: check a run's certificate from scratch."""

import argparse
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from gengap._allocator import keep_freed_memory
from gengap._errors import GengapError, printable
from gengap.cli._command import command

if TYPE_CHECKING:
    from gengap.runs.certificates import Verdict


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
    parser.add_argument(
        "--data", metavar="NAME", help="the reader for a copy in another container, such as cifar10"
    )
    parser.add_argument(
        "--backbone", metavar="NAME", help="a pretrained network to fetch, or a folder with a copy"
    )
    parser.add_argument(
        "--trust-code", action="store_true", help="import and run the code that builds the network"
    )
    parser.add_argument(
        "--trust-order",
        action="store_true",
        help="accept a reordered copy even if the run picked examples by their place",
    )
    parser.add_argument(
        "--independent-repeats",
        action="store_true",
        help="vouch that equal examples were drawn independently, if the certificate does not",
    )
    saved = parser.add_argument_group("for a certificate made in Python, with --trust-code")
    for option, meaning in {
        "--factory": "the model factory",
        "--train": "a function that returns the training data",
        "--test": "a function that returns the test data",
    }.items():
        saved.add_argument(option, metavar="MODULE.NAME", help=meaning)
    parser.add_argument("--fresh", action="store_true", help="also estimate with new randomness")
    parser.add_argument(
        "--export",
        type=Path,
        metavar="FILE",
        help="write the certified network as safetensors; of a stochastic classifier, its mean",
    )
    arguments = parser.parse_args()
    if arguments.export and len(arguments.run_dirs) > 1:
        raise GengapError("--export writes one network. Name one run.")
    keep_freed_memory()
    verdicts = []
    for run_dir in arguments.run_dirs:
        if len(arguments.run_dirs) > 1:
            print(printable(f"\n{run_dir}:"), flush=True)
        verdicts.append(_verify(run_dir, arguments))
    if not all(verdicts):
        sys.exit(2)


def _verify(run_dir: Path, arguments: argparse.Namespace) -> bool:
    """Print the verdict, and return False if the test set refutes the bound."""
    # This is imported only now, so that --help need not wait for torch.
    from gengap.pacbayes.proof import RefutedError

    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            verdict = _check(run_dir, arguments)
    except RefutedError as error:
        print(f"REFUTED, although every term is computed correctly.\n{error}")
        return False
    except GengapError as error:
        raise GengapError(f"Cannot verify {run_dir}.\n{error}") from error
    is_redrawn = arguments.fresh and verdict.is_stochastic
    print("Verified. With new draws:" if is_redrawn else "Verified.")
    print(printable(str(verdict)))
    for warning in dict.fromkeys(str(warning.message) for warning in caught):
        print(printable(f"WARNING: {warning}"))
    if arguments.export:
        verdict.certified.export(arguments.export)
        if verdict.is_stochastic:
            print(f"{arguments.export} holds the mean network, which is not certified.")
    return True


def _check(run_dir: Path, arguments: argparse.Namespace) -> "Verdict":
    from gengap.pacbayes.proof import CERTIFICATE_FILE
    from gengap.runs.certificates import verify_run, verify_saved

    if (run_dir / CERTIFICATE_FILE).exists():
        factory = arguments.factory if arguments.trust_code else None
        return verify_saved(
            run_dir,
            factory,
            arguments.train,
            arguments.test,
            arguments.fresh,
            arguments.trust_order,
            arguments.independent_repeats,
        )
    return verify_run(
        run_dir,
        arguments.data_root,
        arguments.fresh,
        reader=arguments.data,
        backbone=arguments.backbone,
        trust_code=arguments.trust_code,
        trust_order=arguments.trust_order,
        independent_repeats=arguments.independent_repeats,
    )
