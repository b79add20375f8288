"""Layers that take their weights in the order that they ask for them, as in bench/models/net.rs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from measure import pattern
from torch.nn import functional


class Net:
    """One run of a model. The first run fills `kept`. Its positions, from one on, are the seeds."""

    def __init__(self, kept: list[Any], dtype: Any, trains: bool) -> None:
        self.kept = kept
        self.dtype = dtype
        self.trains = trains
        self.next = 0

    def keep(self, make: Callable[[int], Any]) -> Any:
        self.next += 1
        if self.next > len(self.kept):
            self.kept.append(make(self.next))
        return self.kept[self.next - 1]

    def skip(self) -> None:
        """Passes over state that only the Rust side keeps."""
        self.keep(lambda _: None)

    def constant(
        self, dims: Sequence[int], centre: float, reach: float, dtype: Any = None, last: bool = True
    ) -> Any:
        """A pattern in the order of memory, which has the channels last if `last`."""

        def make(seed: int) -> Any:
            moves = last and len(dims) > 2
            stored = [dims[0], *dims[2:], dims[1]] if moves else dims
            tensor = (centre + reach * pattern(stored, seed, torch.double)).to(dtype or self.dtype)
            return tensor.movedim(-1, 1) if moves else tensor

        return self.keep(make)

    def parameter(self, dims: Sequence[int], centre: float, reach: float) -> Any:
        """In `f32` if it is trained."""
        is_new = self.next == len(self.kept)
        tensor = self.constant(dims, centre, reach, torch.float if self.trains else None)
        if is_new:
            tensor = self.kept[-1] = torch.nn.Parameter(tensor, self.trains)
        return tensor

    def vector(self, length: int, centre: float) -> Any:
        return self.parameter([length], centre, 0.1)

    def weights(self, dims: Sequence[int]) -> Any:
        return self.parameter(dims, 0, math.sqrt(3 / math.prod(dims[1:]))).to(self.dtype)

    def image(self, dims: Sequence[int]) -> Any:
        return self.constant(dims, 0, 1)

    def conv(self, x: Any, channels: int, size: int, stride: int = 1, groups: int = 1) -> Any:
        """With a bias, unless it is trained."""
        rank = x.dim() - 2
        w = self.weights([channels, x.shape[1] // groups, *[size] * rank])
        bias = None if self.trains else self.vector(channels, 0)
        convolve = [functional.conv1d, functional.conv2d, functional.conv3d][rank - 1]
        return convolve(x, w, bias, stride, size % 2 * (size // 2), 1, groups)

    def linear(self, x: Any, outputs: int, has_bias: bool = True) -> Any:
        w = self.weights([outputs, x.shape[-1]])
        return functional.linear(x, w, self.vector(outputs, 0).to(x.dtype) if has_bias else None)

    def layer_norm(self, x: Any) -> Any:
        width = x.shape[-1]
        scale, bias = (self.vector(width, centre).to(x.dtype) for centre in (1, 0))
        return functional.layer_norm(x, [width], scale, bias)

    def group_norm(self, x: Any, groups: int) -> Any:
        """And then SiLU."""
        scale, bias = (self.vector(x.shape[1], centre) for centre in (1, 0))
        return functional.silu(functional.group_norm(x, groups, scale, bias))

    def batch_norm(self, x: Any, gain: float) -> Any:
        scale, bias = (self.vector(x.shape[1], centre) for centre in (gain, 0))
        running = self.keep(lambda _: [torch.zeros_like(scale), torch.ones_like(scale)])
        return functional.batch_norm(x, running[0], running[1], scale, bias, training=True)

    def cross_entropy(self, logits: Any) -> Any:
        count, classes = logits.shape
        targets = self.keep(lambda _: torch.arange(count, device=logits.device) * 7919 % classes)
        return functional.cross_entropy(logits.float(), targets)
