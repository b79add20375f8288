"""PyTorch's side of the benchmark. Usage: peer.py FOLDER CASE"""

import functools
import itertools
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import fusions
import operations
import serving
import torch
from measure import captured, checked, checksum, micros, pattern, report, timed_round
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

FOLDER = Path(sys.argv[1])
BATCHES = (1, 32, 128)


def weights() -> None:
    """Writes a ResNet-50 whose random weights keep its activations in range."""
    import torchvision
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = torchvision.models.resnet50()
    for name, value in model.named_parameters():
        if name.endswith("bn3.weight"):
            value.data.uniform_(0.1, 0.3)
    save_file(model.state_dict(), FOLDER / "resnet50.safetensors")


def network() -> Any:
    import torchvision
    from safetensors.torch import load_file
    from torch.fx.experimental.optimization import fuse

    model = torchvision.models.resnet50().eval()
    model.load_state_dict(load_file(FOLDER / "resnet50.safetensors"))
    return fuse(model).half().to(memory_format=torch.channels_last).cuda()


@torch.no_grad()
def resnet50() -> None:
    model = network()
    for batch in BATCHES:
        forward = functools.partial(model, pattern([batch, 3, 224, 224], 1, nhwc=True))
        result = checksum(forward())
        torch.cuda.reset_peak_memory_stats()
        time_taken, memory = micros(forward), torch.cuda.max_memory_allocated()
        report(f"resnet50/b{batch}", "pytorch", time_taken, checksum=result, bytes=memory)


@torch.no_grad()
def compiled(batch: int) -> None:
    """Compiles, then waits for a line on its input, so that several can compile at once."""
    from torch._inductor import config

    config.freezing = True
    model = torch.compile(network(), dynamic=False)
    forward = functools.partial(model, pattern([batch, 3, 224, 224], 1, nhwc=True))
    forward()
    torch.cuda.synchronize()
    print("ready", flush=True)
    input()
    result = checksum(forward())
    report(f"resnet50/b{batch}", "torch-compile", micros(captured(forward).replay), checksum=result)


@torch.no_grad()
def start(tuned: bool) -> None:
    torch.backends.cudnn.benchmark = tuned
    model, images = network(), pattern([1, 3, 224, 224], 1, nhwc=True)
    torch.cuda.synchronize()
    began = time.perf_counter()
    logits = model(images)
    torch.cuda.synchronize()
    time_taken = (time.perf_counter() - began) * 1e6
    name = "pytorch-tuned" if tuned else "pytorch"
    report("start/resnet50", name, time_taken, checksum=checksum(logits))


def call() -> None:
    images = itertools.cycle([pattern([1, 32, 8, 8], 1, nhwc=True) for _ in range(16)])
    w = pattern([32, 32, 1, 1], 2, nhwc=True)
    rounds = [timed_round(200, lambda: torch.conv2d(next(images), w)) for _ in range(201)]
    report(
        "call/op",
        "pytorch",
        statistics.median(rounds),
        checksum=checksum(torch.conv2d(next(images), w)),
    )


def attention() -> None:
    q, k, v, d_o = (pattern([4, 32, 4096, 128], seed, torch.bfloat16) for seed in range(1, 5))
    inputs = [tensor.requires_grad_() for tensor in (q, k, v)]
    forward = functools.partial(functional.scaled_dot_product_attention, *inputs, is_causal=True)
    for name, backend in (
        ("flash", SDPBackend.FLASH_ATTENTION),
        ("cudnn", SDPBackend.CUDNN_ATTENTION),
    ):
        with sdpa_kernel(backend):
            with torch.no_grad():
                checked("attention/forward", f"pytorch-{name}", forward)
            checked(
                "attention/train",
                f"pytorch-{name}",
                lambda: torch.autograd.grad(forward(), inputs, d_o)[0],
            )


CASES = {
    "weights": weights,
    "resnet50": resnet50,
    "start/resnet50": functools.partial(start, False),
    "start/resnet50:tuned": functools.partial(start, True),
    "call": call,
    "attention": attention,
    "serve/llama": serving.stream,
    "wide": operations.wide,
    "fusions": fusions.run,
}
CASES |= {f"compiled:{batch}": functools.partial(compiled, batch) for batch in BATCHES}
for case in sys.argv[2:]:
    CASES[case]()
