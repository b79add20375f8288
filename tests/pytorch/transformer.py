"""Checks the transformer example's output and gradients against PyTorch in f64.

Usage: transformer.py BUNDLE
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional

with tempfile.TemporaryDirectory() as directory:
    file = Path(directory) / "block.safetensors"
    subprocess.run([Path(sys.argv[1]) / "examples/transformer", "--save", file], check=True)
    saved = {name: tensor.double() for name, tensor in load_file(file).items()}

NAMES = ["x", "norm1", "wq", "wk", "wv", "wo", "norm2", "gate", "up", "down"]
x, norm1, wq, wk, wv, wo, norm2, gate, up, down = (saved[name].requires_grad_() for name in NAMES)

normal = functional.rms_norm(x, x.shape[-1:], norm1, 1e-5)
q, k, v = ((normal @ w.T).unflatten(2, (-1, 64)).transpose(1, 2) for w in (wq, wk, wv))
attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
h = x + attended.transpose(1, 2).flatten(2) @ wo.T
normal = functional.rms_norm(h, h.shape[-1:], norm2, 1e-5)
y = h + (functional.silu(normal @ gate.T) * (normal @ up.T)) @ down.T
y.backward(saved["dy"])

expected = {"y": y} | {f"d{name}": saved[name].grad for name in NAMES}
errors = {name: torch.dist(saved[name], value) / value.norm() for name, value in expected.items()}
print(f"largest relative L2 error: {max(errors.values()):.1e}")
assert all(error < 5e-3 for error in errors.values()), errors
