"""Time the effective dimension at a stated accuracy, beside the exact pass and the peers.

    python benchmarks/fisher_accuracy.py --cifar DIR --resnet FILE --mnist DIR --cache DIR

Needs the `benchmark` extra. Exact passes and most peers run on a part of the data, and their times
are extrapolated, which the output marks with ~. With --check, gengap's exact passes run in full,
and show the true errors.
"""

import argparse
import math
import os
import statistics
import warnings
from dataclasses import replace
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import torch
from fisher_benchmark import cases, lanczos, peers, race, resources
from fisher_benchmark.cases import Case

from gengap import Spectrum
from gengap.bounds import kappa
from gengap.data import load_data
from gengap.fisher.curvature._products import FisherProducts

PARTS = ("resnet", "mlp", "whole")
REAL_LANCZOS_STEPS, MOST_LANCZOS_STEPS = 100, 8000


def sampled(case: Case, seeds: int, check: bool) -> tuple[float, float, int]:
    """Print gengap's results at 1%, and return their mean seconds, value and examples."""
    print(f"\n{case.title}, {len(case.inputs):,} examples, to 1%", flush=True)
    runs = [race.ours(case, fisher="auto", accuracy=0.01, seed=seed) for seed in range(seeds)]
    exact = race.ours(case)[0] if check else None
    for entry, spectrum in runs:
        value, read = entry.effective_dimension, case.head(spectrum.num_examples)
        error = f", {value / exact.effective_dimension - 1:+.2%} from exact" if exact else ""
        print(
            f"  gengap: {entry.seconds:.1f} s; ED {value:,.0f} ± {spectrum.uncertainty():,.0f}"
            f"{error}; {spectrum.num_examples:,} examples, "
            f"{spectrum.directions_per_example:.2f} directions each"
        )
    share = resources.share_of_peak(read, spectrum.directions_per_example, entry.seconds)
    print(f"  The last run reaches {share}.", flush=True)
    rows = [(entry.seconds, entry.effective_dimension, s.num_examples) for entry, s in runs]
    seconds, value, examples = map(statistics.mean, zip(*rows, strict=True))
    return seconds, value, round(examples)


def show(name: str, seconds: float, ours: float, note: str = "", is_measured: bool = False) -> None:
    mark = "" if is_measured else "~"
    print(f"  {name}: {mark}{seconds:,.0f} s, {seconds / ours:.1f}× as long{note}", flush=True)


def peer(name: str, part: Case, batch_size: int, examples: int, n: int) -> tuple[float, float]:
    """A peer's seconds for so many `examples`, from those for a `part`, and its ED on the part."""
    factors, seconds = race.timed(lambda: peers.PEERS[name](part, batch_size))
    value, solving = race.timed(lambda: peers.effective_dimension(factors, n))
    return seconds * examples / len(part.inputs) + solving, value


def resnet(case: Case, check: bool) -> None:
    size, few, many = len(case.inputs), 200, 1200
    ours, _, examples = sampled(case, 3, check)
    # This is the tolerance that a pass over all the data would have.
    (short, _), (long, exact) = (race.ours(case.head(n), tolerance=1e-6) for n in (few, many))
    per_example = (long.seconds - short.seconds) / (many - few)
    show("gengap, exact", long.seconds + per_example * (size - many), ours)

    mc = replace(case, fisher="mc")
    batch_size = race.best_batch_size(peers.curvlinops, mc.head(256))
    seconds, value = peer("curvlinops", mc.head(many), batch_size, examples, size)
    error = value / without_normalisations(exact, case).effective_dimension(size) - 1
    show("curvlinops, mc", seconds, ours, f"; on {many:,} examples {error:+.1%} from exact")
    show("curvlinops, exact", peer("curvlinops", case.head(128), 32, examples, size)[0], ours)


def without_normalisations(spectrum: Spectrum, case: Case) -> Spectrum:
    layers = cases.measured_layers(case.model)
    blocks = (block for block in spectrum.blocks if block.parameter.rpartition(".")[0] in layers)
    return replace(spectrum, _blocks=tuple(blocks))


def mlp(case: Case, check: bool) -> None:
    size = len(case.inputs)
    ours, value, _ = sampled(case, 1, check)
    for name, batch_size in {"BackPACK KFLR": 512, "NNGeometry": 512, "curvlinops": 1024}.items():
        show(f"{name}, exact", peer(name, case.head(2048), batch_size, size, size)[0], ours)
    seconds, theirs = peer("curvlinops", replace(case, fisher="mc"), 1024, size, size)
    show("curvlinops, mc", seconds, ours, f"; {theirs / value - 1:+.1%} from gengap", True)


def whole(case: Case) -> None:
    print(f"\n{case.title}: the whole Fisher, to 3%", flush=True)
    passes, multiply = [], FisherProducts.__call__

    def counted(products: FisherProducts, vectors: list) -> torch.Tensor:
        passes.append(len(vectors) * products.examples_per_product / len(case.inputs))
        return multiply(products, vectors)

    with patch.object(FisherProducts, "__call__", counted):
        entry, spectrum = race.ours(case, fisher="auto", curvature="full")
    size, value = spectrum.num_parameters, entry.effective_dimension
    # A product multiplies by each weight's direction twice, and by each later weight twice too.
    multiplications = 2 * (2 * size - next(case.model.parameters()).numel())
    rate = 2 * multiplications * sum(passes) * len(case.inputs) / entry.seconds
    print(
        f"  gengap: {entry.seconds:.1f} s; ED {value:,.0f} ± {spectrum.uncertainty():,.0f}; "
        f"{sum(passes):.0f} products, at {resources.describe_rate(rate, case)}",
        flush=True,
    )
    resolution, vector = kappa(len(case.inputs), 1), torch.ones(size)
    scale, true = resolution * size / spectrum.trace, value * math.log(resolution)
    products = [lanczos.curvlinops_product(case, 4**power) for power in (5, 6, 7)]
    fastest = min(products, key=lambda product: race.timed(lambda: product(vector))[1])
    real = lanczos.estimates(fastest, size, scale, REAL_LANCZOS_STEPS)
    (steps, reached), seconds = race.timed(lambda: next(real))
    note = f"; {reached / true - 1:+.0%} from gengap"
    show(f"plain Lanczos on curvlinops, {steps} steps", seconds, entry.seconds, note, True)

    alike = lanczos.diagonal_product(spectrum.eigenvalues())
    predicted = next(lanczos.estimates(alike, size, scale, steps))[1]
    print(f"  On a diagonal matrix with gengap's spectrum they give {predicted / true - 1:+.0%}.")
    later = islice(lanczos.estimates(alike, size, scale, 250), MOST_LANCZOS_STEPS // 250)
    needed = next((k for k, estimate in later if estimate < 1.03 * true), MOST_LANCZOS_STEPS)
    show(f"the {needed:,} steps that it needs there", seconds / steps * needed, entry.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cifar", type=Path, help="CIFAR-10 as train/CLASS/IMAGE")
    parser.add_argument("--resnet", type=Path, help="see fisher_benchmark/resnet20.py")
    parser.add_argument("--mnist", type=Path, help="a data root with MNIST; default: GENGAP_DATA")
    parser.add_argument("--cache", type=Path, default="outputs", help="keeps the trained MLP")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument("--check", action="store_true", help="also run the exact passes in full")
    args = parser.parse_args()
    if {"resnet", "mlp"} & set(args.only) and not args.cifar:
        parser.error("the ResNet and the MLP need --cifar")
    if "resnet" in args.only and not args.resnet:
        parser.error("the ResNet needs --resnet")
    warnings.filterwarnings("ignore", "Full backward hook is firing")
    print(f"{os.cpu_count()} cores, {torch.get_num_threads()} threads, torch {torch.__version__}")
    cifar = load_data("folder", args.cifar).train if args.cifar else None
    if "resnet" in args.only:
        resnet(cases.trained_resnet(cifar, args.resnet), args.check)
    if "mlp" in args.only:
        mlp(cases.untrained_mlp(cifar), args.check)
    if "whole" in args.only:
        whole(cases.converged_mlp(args.mnist, args.cache, width=110))


if __name__ == "__main__":
    main()
