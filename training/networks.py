"""The two U-Nets, and the loop that trains and exports either."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from bids_msresponse.imaging.template import Tissue

FROZEN_NORM_FROM = 0.85  # The last steps train with the statistics that inference will use.


def _convolutions(dimensions: int, *widths: int, stride: int = 1) -> nn.Sequential:
    conv, norm = (nn.Conv2d, nn.BatchNorm2d) if dimensions == 2 else (nn.Conv3d, nn.BatchNorm3d)
    layers: list[nn.Module] = []
    for before, after in zip(widths, widths[1:], strict=False):
        layers += [conv(before, after, 3, stride, 1, bias=False), norm(after, momentum=0.03)]
        layers.append(nn.ReLU(inplace=True))
        stride = 1
    return nn.Sequential(*layers)


class Level(nn.Module):
    """One scale of a U-Net: add to the features what the coarser scales make of them."""

    def __init__(self, dimensions: int, width: int, coarser: int, *deeper: int) -> None:
        super().__init__()
        self.down = _convolutions(dimensions, width, coarser, coarser, stride=2)
        self.inner = Level(dimensions, coarser, *deeper) if deeper else nn.Identity()
        transposed = nn.ConvTranspose2d if dimensions == 2 else nn.ConvTranspose3d
        self.up = transposed(coarser, width, 2, 2)
        self.merge = _convolutions(dimensions, width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.merge(x + self.up(self.inner(self.down(x))))


class TissueNetwork(nn.Module):
    """Reads and writes 1 mm voxels but works at 2 mm, where the priors join."""

    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Conv3d(2, 32, 4, 2, 1)
        self.priors = nn.Conv3d(len(Tissue), 32, 1)
        self.start = _convolutions(3, 32, 32)
        self.body = Level(3, 32, 48, 64)
        self.end = _convolutions(3, 32, 32)
        self.mix = nn.Sequential(nn.Conv3d(64, 64, 1), nn.ReLU(inplace=True))
        self.head = nn.Conv3d(64, 8 * len(Tissue), 1)
        self.guess = nn.Conv3d(len(Tissue), 8 * len(Tissue), 1, bias=False).requires_grad_(False)
        self.guess.weight[:, :, 0, 0, 0] = 0.5 * torch.eye(len(Tissue)).repeat(8, 1)

    def forward(self, image: Tensor, priors: Tensor) -> Tensor:
        """Logits as (batch, x, y, z, 8 voxels of a 2 mm cell × tissues)."""
        fine = self.image(image)
        x = self.end(self.body(self.start(torch.relu(fine + self.priors(priors)))))
        logits = self.head(self.mix(torch.cat([x, fine], 1))) + self.guess((priors + 0.002).log())
        return logits.permute(0, 2, 3, 4, 1)


class LesionNetwork(nn.Sequential):
    """From (batch, 9, row, column), as `network_slices` gives, to one channel of logits."""

    def __init__(self) -> None:
        super().__init__(
            _convolutions(2, 9, 16, 16),
            Level(2, 16, 32, 48, 64),
            _convolutions(2, 16, 16),
            nn.Conv2d(16, 1, 1),
        )


def load_exported(network: nn.Module, example: Tensor, path: Path) -> None:
    """Give a network of one input the weights that `export` wrote, to train on from there.

    Export folds each normalisation into the convolution before it, so those are made identities.
    """
    graph = onnx.load(path).graph
    weights = {w.name: torch.tensor(onnx.numpy_helper.to_array(w)) for w in graph.initializer}
    called: list[nn.Module] = []
    for layer in list(network.modules()):
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.register_forward_hook(lambda layer, *_: called.append(layer))
        if isinstance(layer, nn.Sequential):
            for k in (k for k, part in enumerate(layer) if isinstance(part, nn.BatchNorm2d)):
                layer[k] = nn.Identity()
    network(example)
    nodes = (node for node in graph.node if node.op_type.startswith("Conv"))
    for layer, node in zip(list(called), nodes, strict=True):
        layer.weight, layer.bias = (nn.Parameter(weights[name]) for name in node.input[1:])
        layer._forward_hooks.clear()


def train(
    network: nn.Module,
    loss: Callable[[np.random.Generator], Tensor],
    steps: int,
    checkpoint: Path,
    rate: float = 4e-3,
) -> None:
    """AdamW with warm-up and linear decay. Run again, it resumes from `checkpoint`."""
    trainable = [p for p in network.parameters() if p.requires_grad]
    optimiser = torch.optim.AdamW(trainable, weight_decay=0.03, betas=(0.9, 0.98), fused=True)
    first = 0
    if checkpoint.exists():
        first, weights, state = torch.load(checkpoint)
        network.load_state_dict(weights)
        optimiser.load_state_dict(state)
    recent, started = [], time.monotonic()
    for step in range(first, steps):
        network.train(step < FROZEN_NORM_FROM * steps)
        optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 50, 1, 1.6 * (1 - step / steps))
        with torch.autocast("cpu", torch.bfloat16):
            value = loss(np.random.default_rng(step))
        optimiser.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(trainable, 1.0)
        optimiser.step()
        recent.append(value.item())
        if (step + 1) % 100 == 0 or step + 1 == steps:
            torch.save((step + 1, network.state_dict(), optimiser.state_dict()), checkpoint)
            seconds = time.monotonic() - started
            print(
                f"step {step + 1}, loss {np.mean(recent[-100:]):.4f}, {seconds:.0f} s", flush=True
            )
    network.eval()


def export(network: nn.Module, inputs: dict[str, Tensor], path: Path) -> None:
    """Write the network as ONNX, with every axis of the example `inputs` free but channels."""
    sizes = {n: {a: f"{n}{a}" for a in range(x.ndim) if a != 1} for n, x in inputs.items()}
    torch.onnx.export(
        network.eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["logits"],
        dynamic_axes=sizes,
        opset_version=17,
        dynamo=False,
    )
