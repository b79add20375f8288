"""PyTorch's side of the stream of prompts in benches/bench/serving.rs."""

import time
from typing import Any

import torch
from measure import checksum, pattern, report
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

WIDTH, HIDDEN, LONGEST = 2048, 8192, 2048


def weight(dims: list[int], seed: int) -> Any:
    return (pattern(dims, seed, torch.double) * 0.02).bfloat16()


@torch.no_grad()
def stream() -> None:
    shapes = [[3072, WIDTH], [WIDTH, WIDTH], [2 * HIDDEN, WIDTH], [WIDTH, HIDDEN]]
    layers = [
        [weight(dims, seed + at) for at, dims in enumerate(shapes)] for seed in (10, 20, 30, 40)
    ]
    caches = torch.zeros(4, 2, 1, 8, LONGEST, 64, dtype=torch.bfloat16, device="cuda")
    scale, head = pattern([WIDTH], 2, torch.bfloat16), weight([128_256, WIDTH], 3)
    cos, sin = (pattern([LONGEST, 32], seed, torch.bfloat16) for seed in (4, 5))
    text = pattern([LONGEST, WIDTH], 1, torch.bfloat16)

    def normalize(x: Any) -> Any:
        return functional.rms_norm(x, [WIDTH], scale, 1e-5)

    def forward(start: int, end: int) -> Any:
        x, c, s = text[start:end], cos[start:end], sin[start:end]
        for (qkv, o, gate_and_up, down), (keys, values) in zip(layers, caches):
            heads = (normalize(x) @ qkv.T).view(1, -1, 48, 64).transpose(1, 2)
            a, b = heads[:, :40].chunk(2, -1)
            turned = torch.cat([a * c - b * s, b * c + a * s], -1)
            keys[:, :, start:end], values[:, :, start:end] = turned[:, 32:], heads[:, 40:]
            q, k, v = turned[:, :32], keys[:, :, :end], values[:, :, :end]
            attended = functional.scaled_dot_product_attention(
                q, k, v, is_causal=start == 0, enable_gqa=True
            )
            x = x + attended.transpose(1, 2).reshape(-1, WIDTH) @ o.T
            gate, up = (normalize(x) @ gate_and_up.T).chunk(2, -1)
            x = x + (functional.silu(gate) * up) @ down.T
        return normalize(x[-1:]) @ head.T

    torch.cuda.synchronize()
    began = time.perf_counter()
    # Its cuDNN back end would compile for each length.
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        for length in (17 + prompt * 751 % 1984 for prompt in range(30)):
            forward(0, length)
            for position in range(length, length + 4):
                logits = forward(position, position + 1)
    torch.cuda.synchronize()
    report("serve/llama", "pytorch", (time.perf_counter() - began) * 1e6, checksum=checksum(logits))
