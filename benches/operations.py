"""PyTorch on the cases of benches/bench/operations.rs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import layers
import torch
from measure import checked, pattern
from torch.nn import functional


@dataclass
class Bench:
    """One layout and one size of the cases."""

    nhwc: bool
    suffix: str

    def inputs(self, *dims: Sequence[int], dtype: Any = torch.half) -> list[Any]:
        return [pattern(each, seed, dtype, self.nhwc) for seed, each in enumerate(dims, 1)]

    def case(self, name: str, call: Callable[[], Any]) -> None:
        checked(f"wide/{name}{self.suffix}", "pytorch", call)

    def both(self, name: str, function: Callable[..., Any], inputs: list[Any], dy: Any) -> None:
        """The function, then its backward pass alone, called without the autograd engine."""
        self.case(name, lambda: function(*inputs))
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        y = function(*leaves)
        if y.grad_fn.name().startswith(("View", "Addmm")):
            self.case(
                f"{name}-backward", lambda: torch.autograd.grad(y, leaves, dy, retain_graph=True)[0]
            )
            return
        ones = (dy, *[None] * (len(y.grad_fn._input_metadata) - 1))

        def backward() -> Any:
            result = y.grad_fn(*ones)
            return result[0] if isinstance(result, tuple) else result

        with torch.no_grad():
            self.case(f"{name}-backward", backward)

    def convolution(
        self, name: str, x: list[int], w: list[int], stride: int = 1, dtype: Any = torch.half
    ) -> None:
        conv = [torch.conv1d, torch.conv2d, torch.conv3d][len(x) - 3]
        function = functools.partial(
            conv, stride=stride, padding=(w[2] - 1) // 2, groups=x[1] // w[1]
        )
        inputs = self.inputs(x, w, dtype=dtype)
        self.both(name, function, inputs, pattern(function(*inputs).shape, 3, dtype, self.nhwc))

    def norm(
        self, name: str, function: Callable[..., Any], dims: list[int], count: int = 2
    ) -> None:
        x, dy, *parameters = self.inputs(dims, dims, dims[1:2], dims[1:2])
        # PyTorch uses cuDNN for images only if the parameters are f32.
        parameters = [tensor.float() if len(dims) > 2 else tensor for tensor in parameters]
        self.both(name, function, [x, *parameters[:count]], dy)

    def images(self, n: int, side: int) -> None:
        dims, half = [n, 96, side, side], [n, 96, side // 2, side // 2]
        self.convolution("conv", dims, [96, 96, 3, 3])
        self.convolution("conv-f32", half, [96, 96, 3, 3], dtype=torch.float)
        self.convolution("depthwise", dims, [96, 1, 5, 5])
        self.convolution("conv3d", [n, 32, 6, *half[2:]], [32, 32, 3, 3, 3])
        self.norm(
            "batch-norm",
            lambda x, *affine: functional.batch_norm(x, None, None, *affine, True),
            dims,
        )
        self.norm(
            "instance-norm",
            lambda x, *affine: functional.instance_norm(x, None, None, *affine),
            dims,
        )
        x, other, small, w, bias = self.inputs(dims, dims, half, [96, 96, 4, 4], [96, 1, 1])
        self.case("transposed", lambda: torch.conv_transpose2d(small, w, None, 2, 1))
        self.both("max-pool", lambda x: torch.max_pool2d(x, 3, 2, 1), [x], small)
        self.both("average-pool", lambda x: functional.avg_pool2d(x, 2), [x], small)
        self.case("channel-softmax", lambda: x.softmax(1))
        self.case("bias-add", lambda: x + bias)
        self.case("channel-sum", lambda: other.sum((0, 2, 3)))
        [joined] = self.inputs([n, 160, side, side])
        part = joined[:, 64:]
        self.case("concat", lambda: (part.copy_(x), joined)[1])
        self.case("crop", x[:, :, 3:, 3:].clone)
        turned = torch.contiguous_format if self.nhwc else torch.channels_last
        self.case("relayout", lambda: x.contiguous(memory_format=turned))

    def rows(self, rows: int) -> None:
        dims, batch = [rows, 1536], -(-rows // 256)
        self.convolution("conv1d", [batch, 192, 1000], [192, 192, 5], 2)
        self.norm("layer-norm", lambda x, *affine: torch.layer_norm(x, [1536], *affine), dims)
        self.norm("rms-norm", lambda x, scale: torch.rms_norm(x, [1536], scale, 1e-5), dims, 1)
        x, other, w, bias = self.inputs(dims, dims, [1536, 1536], [1536])
        self.case("linear", lambda: functional.linear(x, w, bias))
        self.case("linear-backward", lambda: (other @ w, other.T @ x, other.sum(0))[0])
        self.both("softmax", lambda x: x.softmax(1), [x], other)
        for name, function in (
            ("relu", torch.relu),
            ("tanh", torch.tanh),
            ("gelu", functional.gelu),
        ):
            self.both(name, function, [x], other)
        self.case("mul", lambda: x * other)
        self.case("exp", x.exp)
        self.case("row-sum", lambda: x.sum(1))
        self.case("cast", x.float)
        self.case(
            "matmul-f32",
            functools.partial(torch.mm, *self.inputs(dims, [1536, 1536], dtype=torch.float)),
        )
        self.case(
            "batched-matmul",
            functools.partial(torch.bmm, *self.inputs([batch, 384, 96], [batch, 96, 384])),
        )

    def sequences(self, batch: int, steps: int) -> None:
        x, dy = self.inputs([steps, batch, 320], [steps, batch, 320])
        lstm = torch.nn.LSTM(320, 320).cuda().half()
        for parameter in lstm.parameters():
            parameter.data.fill_(0.002)
        with torch.no_grad():
            self.case("lstm", lambda: lstm(x)[0])
        leaves = [x.requires_grad_(), *lstm.parameters()]
        self.case("lstm-train", lambda: torch.autograd.grad(lstm(x)[0], leaves, dy)[0])

        logits = pattern([steps, batch, 40], 1, torch.float).requires_grad_()
        labels = (1 + torch.arange(steps // 4, dtype=torch.int) % 39).repeat(batch)
        loss = functools.partial(
            functional.ctc_loss,
            targets=labels,
            input_lengths=[steps] * batch,
            target_lengths=[steps // 4] * batch,
            reduction="sum",
        )
        self.case("ctc", lambda: torch.autograd.grad(loss(logits.log_softmax(2)), logits)[0])

        cache = [batch, 8, 20 * steps, 128]
        qkv = self.inputs([batch, 32, 1, 128], cache, cache, dtype=torch.bfloat16)
        # PyTorch takes no lengths, so it is spared them.
        for name in ("decode", "decode-lengths"):
            self.case(name, lambda: functional.scaled_dot_product_attention(*qkv, enable_gqa=True))
        image, grid = self.inputs(
            [batch, 24, steps, steps], [batch, steps, steps, 2], dtype=torch.float
        )
        self.case("lrn", lambda: functional.local_response_norm(image, 5, 1e-2, 0.75, 2))
        self.case("grid-sample", lambda: functional.grid_sample(image, grid, align_corners=True))


def wide() -> None:
    for size, images, side, rows, steps in (("tiny", 1, 12, 8, 12), ("large", 48, 72, 12_000, 100)):
        Bench(False, f"/nchw/{size}").images(images, side)
        Bench(True, f"/nhwc/{size}").images(images, side)
        Bench(False, f"/{size}").rows(rows)
        Bench(False, f"/{size}").sequences(images, steps)
        layers.images(Bench(False, f"/nchw/{size}"), images, side)
        layers.images(Bench(True, f"/nhwc/{size}"), images, side)
        layers.tokens(Bench(False, f"/{size}"), rows)
