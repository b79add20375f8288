"""PyTorch on the cases of benches/bench/layers.rs."""

import functools
from typing import TYPE_CHECKING, Any

import torch
from measure import micros, pattern, report
from torch.nn import functional

if TYPE_CHECKING:
    from operations import Bench


def indices(count: int, extent: int) -> Any:
    return torch.arange(count, device="cuda") * 7919 % extent


def images(bench: "Bench", n: int, side: int) -> None:
    dims, half = [n, 96, side, side], [n, 96, side // 2, side // 2]
    x, large, small = bench.inputs(dims, dims, half)
    affine = [pattern([96], seed) for seed in (3, 4)]
    bench.both(
        "group-norm", lambda x, *affine: functional.group_norm(x, 12, *affine), [x, *affine], large
    )
    for mode in ("nearest", "bilinear", "bicubic"):
        bench.both(
            mode,
            functools.partial(functional.interpolate, scale_factor=2, mode=mode),
            [small],
            large,
        )
    dy = bench.inputs([1], [n, 96, 7, 7])[1]
    bench.both("adaptive-pool", lambda x: functional.adaptive_avg_pool2d(x, 7), [x], dy)
    dy = bench.inputs([1], [n, 96, side + 3, side + 3])[1]
    for name, mode in (("zero-pad", "constant"), ("reflect-pad", "reflect")):
        bench.both(name, functools.partial(functional.pad, pad=(1, 2, 1, 2), mode=mode), [x], dy)
    bench.case("cat", lambda: torch.cat([x, large], 1))
    image, dy = bench.inputs(half, half, dtype=torch.float)
    grid = pattern([n, side // 2, side // 2, 2], 3, torch.float)
    sample = functools.partial(
        functional.grid_sample, padding_mode="reflection", align_corners=False
    )
    bench.both("sample-grid", sample, [image, grid], dy)


def rotary(x: Any, cos: Any, sin: Any) -> Any:
    """As `transformers` writes it."""
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def tokens(bench: "Bench", rows: int) -> None:
    words = 2 * rows + 1001
    x, other, table = bench.inputs([rows, 1536], [rows, 1536], [words, 1536])
    for name in ("hardswish", "mish", "selu"):
        bench.both(name, getattr(functional, name), [x], other)
    bench.case("compare", lambda: x > other)
    mask = x > other
    bench.case("select", lambda: torch.where(mask, x, other))

    chosen = indices(rows, words)
    bench.both("embedding", functools.partial(functional.embedding, chosen), [table], other)
    cache = torch.zeros_like(table)
    bench.case("write-rows", lambda: cache.index_copy_(0, chosen, x))
    bench.case("argmax", lambda: x.argmax(1))
    q, *tables = bench.inputs([1, 12, rows, 128], [rows, 64], [rows, 64], dtype=torch.bfloat16)
    cos, sin = (table.repeat(1, 2) for table in tables)
    bench.case("rotary", lambda: rotary(q, cos, sin))

    samples = -(-rows // 8)
    logits, labels = pattern([samples, words], 1, torch.bfloat16), indices(samples, words)
    bench.case("cross-entropy", lambda: functional.cross_entropy(logits, labels))
    leaf = logits.detach().requires_grad_()
    loss = functional.cross_entropy(leaf, labels)
    bench.case(
        "cross-entropy-backward", lambda: torch.autograd.grad(loss, leaf, retain_graph=True)[0]
    )

    y, kept = torch.native_dropout(x, 0.1, True)
    for name, call in (
        ("dropout", lambda: functional.dropout(x, 0.1)),
        (
            "dropout-backward",
            lambda: torch.ops.aten.native_dropout_backward.default(x, kept, 1 / 0.9),
        ),
        ("uniform", y.uniform_),
        ("normal", y.normal_),
    ):
        report(f"wide/{name}{bench.suffix}", "pytorch", micros(call))
