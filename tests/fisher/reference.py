"""Slow and plain Fisher matrices: one example, one position and one class at a time.

Nothing here uses gengap. Layers are found by module hooks, patches by autograd.
"""

import copy
import math
from collections import defaultdict

import torch
from torch import nn

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
KRONECKER = (nn.Linear, nn.Embedding, *CONVOLUTIONS)


def kfac_eigenvalues(
    model, examples, likelihood="categorical", empirical=False, drop_idle_rows=False
):
    """`examples` holds (inputs, targets) of one example each, without a batch dimension."""
    model = copy.deepcopy(model).double().eval()
    layers = [module for module in model.modules() if isinstance(module, KRONECKER)]
    owned = {id(parameter) for layer in layers for parameter in layer.parameters()}
    dense = [p for p in model.parameters() if id(p) not in owned]
    calls = []

    def record(layer, args, output):
        calls.append((layer, args[0].detach().clone(), output))
        return output.clone()

    for layer in layers:
        layer.register_forward_hook(record)
    inputs, outputs, squares = defaultdict(list), defaultdict(float), defaultdict(float)
    for example in examples:
        calls.clear()
        scores = list(_scores(model, example, likelihood, empirical))
        busy = defaultdict(bool)
        for score in scores:
            wanted = [output for _, _, output in calls] + dense
            gradients = torch.autograd.grad(score, wanted, retain_graph=True)
            for index, (layer, _, _) in enumerate(calls):
                rows = _output_rows(layer, gradients[index])
                busy[index] |= (rows != 0).any(2).any(0)
                outputs[layer] += rows.mT @ rows / len(examples)
            for index, gradient in enumerate(gradients[len(calls) :]):
                squares[index] += torch.outer(*[gradient.flatten()] * 2) / len(examples)
        for index, (layer, layer_inputs, _) in enumerate(calls):
            rows = _input_rows(layer, layer_inputs)
            inputs[layer].append(rows[:, busy[index]] if drop_idle_rows else rows)

    blocks = list(squares.values())
    for layer in layers:
        rows = torch.cat(inputs[layer], dim=1)
        for g, a in zip(outputs[layer], rows.mT @ rows / rows.shape[1], strict=True):
            blocks.append(torch.kron(g.contiguous(), a.contiguous()))
            if getattr(layer, "bias", None) is not None:
                blocks.append(g)
    return torch.cat([torch.linalg.eigvalsh(block) for block in blocks]).sort(descending=True)[0]


def dense_fisher(model, examples, likelihood="categorical", empirical=False):
    model = copy.deepcopy(model).double().eval()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    rows = [
        torch.cat([g.flatten() for g in torch.autograd.grad(score, parameters, retain_graph=True)])
        for example in examples
        for score in _scores(model, example, likelihood, empirical)
    ]
    return torch.stack(rows).T @ torch.stack(rows) / len(examples)


def score_gradients(model, examples):
    """For each trainable parameter, gradients g whose Σ ggᵀ is its block of the true Fisher."""
    model = copy.deepcopy(model).double().eval()
    named = {name: p for name, p in model.named_parameters() if p.requires_grad}
    rows = [
        torch.autograd.grad(score, [*named.values()], retain_graph=True, materialize_grads=True)
        for example in examples
        for score in _scores(model, example, "categorical", empirical=False)
    ]
    columns = zip(named, zip(*rows, strict=True), strict=True)
    return {name: torch.stack(column) / len(examples) ** 0.5 for name, column in columns}


def true_blocks(model, examples):
    gradients = score_gradients(model, examples)
    flat = {name: rows.reshape(len(rows), -1) for name, rows in gradients.items()}
    return {name: rows.T @ rows for name, rows in flat.items()}


def dense_eigenvalues(*args, **kwargs):
    return torch.linalg.eigvalsh(dense_fisher(*args, **kwargs)).flip(0)


def effective_dimension(eigenvalues, n, gamma=1.0):
    kappa = gamma * n / (2 * math.pi * math.log(n))
    return float(torch.log1p(kappa * eigenvalues / eigenvalues.mean()).sum()) / math.log(kappa)


def examples_of(inputs, targets):
    return list(zip(inputs, targets, strict=True))


def assert_spectrum(spectrum, expected, tolerance=1e-9):
    assert spectrum.num_parameters == len(expected)
    atol = tolerance * float(expected.mean())
    torch.testing.assert_close(spectrum.eigenvalues(), expected, rtol=tolerance, atol=atol)


def _scores(model, example, likelihood, empirical):
    """Scalars whose gradients' outer products add up to the example's Fisher."""
    inputs, targets = example
    output = model((inputs.double() if inputs.is_floating_point() else inputs)[None].clone())[0]
    if likelihood == "categorical":
        output = output.reshape(-1, output.shape[-1])
    else:
        output = output.flatten()
    observed = []
    for logits, target in zip(output, targets.flatten(), strict=True):
        if likelihood == "gaussian":
            observed.append(-((logits - target) ** 2) / 2)
            yield from () if empirical else [logits]
        elif target != -100:
            if likelihood == "bernoulli":
                logits = torch.stack([torch.zeros_like(logits), logits])
            log_p = logits.log_softmax(0)
            observed.append(log_p[int(target)])
            yield from () if empirical else log_p * (log_p.detach() / 2).exp()
    if empirical:
        yield sum(observed)


def _input_rows(layer, inputs):
    """(groups, rows, features)."""
    if isinstance(layer, nn.Embedding):
        return nn.functional.one_hot(inputs.flatten(), layer.num_embeddings)[None].double()
    if isinstance(layer, nn.Linear):
        return inputs.reshape(1, -1, inputs.shape[-1])
    # A patch is the derivative of one output pixel by its channel's kernel.
    jacobian = torch.func.jacrev(lambda weight: layer._conv_forward(inputs, weight, None))
    patches = jacobian(layer.weight.detach()).flatten(2, inputs.ndim - 1).flatten(4)
    firsts = range(0, layer.out_channels, layer.out_channels // layer.groups)
    return torch.stack([patches[:, channel, :, channel].flatten(0, 1) for channel in firsts])


def _output_rows(layer, gradient):
    if isinstance(layer, CONVOLUTIONS):
        rows = gradient.movedim(1, -1).reshape(-1, layer.out_channels)
        return torch.stack(rows.chunk(layer.groups, dim=1))
    return gradient.reshape(1, -1, gradient.shape[-1])
