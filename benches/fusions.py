"""PyTorch on the cases of benches/bench/fusions.rs that have a peer."""

import torch
from measure import checked, pattern
from torch.nn import functional


def run() -> None:
    image = pattern([1, 32, 384, 288], 1, nhwc=True)
    checked("fusions/channel-norms", "pytorch", lambda: torch.linalg.vector_norm(image, dim=(2, 3)))
    x, w, residual = (
        pattern(dims, seed, torch.bfloat16)
        for seed, dims in enumerate(([8, 8192], [2048, 8192], [8, 2048]), 1)
    )
    checked("fusions/linear-residual", "pytorch", lambda: torch.addmm(residual, x, w.T))
    row = pattern([1, 128_256], 1, torch.bfloat16)
    checked("fusions/softmax", "pytorch", lambda: row.softmax(1))
    logits = pattern([2048, 50_257], 1, torch.bfloat16)
    checked("fusions/log-softmax", "pytorch", lambda: logits.log_softmax(1))
    tokens = pattern([2048, 2048], 1, torch.bfloat16)
    a, b = (pattern([2048, 8192], seed, torch.bfloat16) / 16 for seed in (2, 3))
    checked("fusions/gated-product", "pytorch", lambda: functional.silu(tokens @ a) * (tokens @ b))
