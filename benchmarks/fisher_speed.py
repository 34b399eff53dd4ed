"""Time gengap beside BackPACK, NNGeometry, curvlinops and kronfluence, and check that all agree.

    python benchmarks/fisher_speed.py --mnist DIR --cifar DIR --cache DIR

Needs the `benchmark` and `pretrained` extras, and uses kronfluence if it is installed. Exits with 1
if an exact effective dimension differs by more than 1e-4, or a sampled one by more than 2%.
"""

import argparse
import os
import platform
import sys
import warnings
from pathlib import Path

import torch
from fisher_benchmark import cases, race, resources
from fisher_benchmark.peers import PEERS

AGREEMENT = {"exact": 1e-4, "mc": 0.02}
PARTS = (
    "untrained",
    "converged",
    "lenet",
    "resnet",
    "vit",
    "vit-mc",
    "shortcuts",
    "profile",
    "memory",
)


def compare(case: cases.Case, once: bool) -> bool:
    """Print one case's table, and return whether all libraries agree."""
    with warnings.catch_warnings(action="ignore"):  # A warm-up, on too few examples for `mc`.
        race.ours(case.head(20))
    # Timed before and after the peers, in case the machine's speed drifts.
    first, spectrum = race.ours(case)
    peers = [race.peer(name, case) for name in case.peers if name in PEERS]
    ours = [first] if once else [first, race.ours(case)[0]]
    print(f"\n{case.title}: d = {spectrum.num_parameters:,}, {spectrum.num_examples:,} examples")
    print(f"  {'library':<14}{'batch':>6}{'seconds':>9}{'ED':>14}{'off by':>9}")
    differences = []
    for entry in (first, *peers, *ours[1:]):
        differences.append(abs(entry.effective_dimension / first.effective_dimension - 1))
        print(
            f"  {entry.name:<14}{entry.batch_size or 'auto':>6}{entry.seconds:>9.1f}"
            f"{entry.effective_dimension:>14,.1f}{differences[-1]:>9.0e}"
        )
    fastest = min(peers, key=lambda entry: entry.seconds)
    seconds = sum(entry.seconds for entry in ours) / len(ours)
    speedup = fastest.seconds / seconds
    print(f"  On average, gengap is {speedup:.2f}× as fast as {fastest.name}.")
    rate = resources.share_of_peak(case, spectrum.directions_per_example, seconds)
    print(f"  That is {rate}.", flush=True)
    return all(difference <= AGREEMENT[case.fisher] for difference in differences)


def shortcuts(case: cases.Case) -> None:
    """Print what the default tolerance and sampling cost in accuracy."""
    print(f"\n{case.title}: against the full sum")
    full = None
    sampled = [{"fisher": "mc", "seed": seed} for seed in range(3)]
    for options in ({"tolerance": 0}, {}, *sampled):
        entry, spectrum = race.ours(case, **options)
        full = full or entry.effective_dimension
        print(
            f"  {options or 'default'}: {spectrum.directions_per_example:.2f} directions, "
            f"ED off by {entry.effective_dimension / full - 1:.1e}",
            flush=True,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mnist", type=Path, required=True, help="a data root that holds MNIST")
    parser.add_argument("--cifar", type=Path, required=True, help="CIFAR-10 as test/CLASS/IMAGE")
    parser.add_argument("--cache", type=Path, required=True, help="where the trained MLP is kept")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument("--once", action="store_true", help="time gengap only before the peers")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Full backward hook is firing")
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, {torch.get_num_threads()} threads, "
        f"torch {torch.__version__}"
    )

    agreed = True
    if {"untrained", "profile"} & set(args.only):
        untrained = cases.untrained_mlp(args.cifar)
    if {"converged", "shortcuts"} & set(args.only):
        converged = cases.converged_mlp(args.mnist, args.cache)
    if "untrained" in args.only:
        agreed &= compare(untrained, args.once)
    if "converged" in args.only:
        agreed &= compare(converged, args.once)
    if "lenet" in args.only:
        agreed &= compare(cases.lenet(args.mnist), args.once)
    if "resnet" in args.only:
        agreed &= compare(cases.resnet(), args.once)
    if "vit" in args.only:
        agreed &= compare(cases.vit(500, "exact"), args.once)
    if "vit-mc" in args.only:
        agreed &= compare(cases.vit(2000, "mc"), args.once)
    if "shortcuts" in args.only:
        shortcuts(converged)
    if "profile" in args.only:
        print(f"\n{untrained.title}: profile", *resources.profile(untrained), sep="\n  ")
    if "memory" in args.only:
        print("\nMemory beyond the model and the data at d = 10,036,400")
        for examples in (4_000, 40_000):
            print(f"  {examples:,} examples: {resources.extra_memory(examples) / 1e9:.2f} GB")
    if not agreed:
        print("\nThe libraries disagree.", file=sys.stderr)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
