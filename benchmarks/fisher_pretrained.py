"""The effective dimension of whole pretrained models, with its time and peak memory (Linux only).

    python benchmarks/fisher_pretrained.py resnet18|dinov2|distilgpt2 --images DIR --text FILE

Needs the `pretrained` extra, and downloads the model from the Hugging Face Hub.
"""

import argparse
import resource
import time
from collections import Counter
from pathlib import Path

import torch
from torchvision import datasets, transforms

import gengap

N = 50_000


def images(folder: Path, count: int, side: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Spread evenly over the classes, and scaled as for ImageNet."""
    scale = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    prepare = transforms.Compose([transforms.Resize((side, side)), transforms.ToTensor(), scale])
    data = datasets.ImageFolder(folder, prepare)
    return torch.utils.data.default_collate([data[i * len(data) // count] for i in range(count)])


def resnet18(args: argparse.Namespace) -> tuple:
    import timm

    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)
    return model, images(args.images, 32, side=32)


def dinov2(args: argparse.Namespace) -> tuple:
    """With a new head for ten classes."""
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("facebook/dinov2-small", num_labels=10)
    return model, images(args.images, 10, side=224)


def distilgpt2(args: argparse.Namespace) -> tuple:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name, text = "distilbert/distilgpt2", args.text.read_text(encoding="utf-8")
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(text, truncation=True, max_length=32 * 128, return_tensors="pt").input_ids
    batch = dict.fromkeys(["input_ids", "labels"], tokens.view(32, 128))
    return AutoModelForCausalLM.from_pretrained(name), batch


def main() -> None:
    cases = {case.__name__: case for case in (resnet18, dinov2, distilgpt2)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", choices=cases)
    parser.add_argument("--images", type=Path, help="a folder of CLASS/IMAGE with ten classes")
    parser.add_argument("--text", type=Path, help="a text of 4,096 tokens or more")
    parser.add_argument("--accuracy", type=float, help="default: that of fisher=auto")
    parser.add_argument("--draws", type=int, help="of fisher=mc; default: as many as auto takes")
    args = parser.parse_args()
    torch.manual_seed(0)
    model, data = cases[args.model](args)
    start = time.perf_counter()
    sampled = {"fisher": "mc", "draws": args.draws} if args.draws else {}
    result = gengap.local_effective_dimension(model, data, N, accuracy=args.accuracy, **sampled)
    seconds, spectrum = time.perf_counter() - start, result.spectrum
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    total = sum(parameter.numel() for parameter in model.parameters())
    print(
        f"{args.model}: {spectrum.num_examples} examples, {spectrum.fisher}, "
        f"{spectrum.directions_per_example:.1f} directions each\n"
        f"  d = {spectrum.num_parameters:,} of {total:,}; at n = {N:,}, ED = {result.value:,.0f} "
        f"± {result.uncertainty:,.0f}, with a drift of {result.drift:+,.0f}\n"
        f"  {seconds:.0f} s; the whole process peaks at {peak:.1f} GB\n"
        f"  {dict(Counter(spectrum.block_kinds.values()))}"
    )


if __name__ == "__main__":
    main()
