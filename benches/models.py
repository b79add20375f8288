"""Times one of the twelve models in PyTorch, eager and compiled. Usage: models.py NAME"""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import architectures
import torch
from measure import captured, checksum, micros, report
from nets import Net
from torch._inductor import config


class Model(torch.nn.Module):
    """Its first run makes the weights."""

    def __init__(self, name: str) -> None:
        super().__init__()
        kind, _, batch = name.partition("/b")
        self.layers = getattr(architectures, kind.replace("-", "_"))
        self.arguments = [int(batch)] if batch else []
        self.trains = name.endswith("-train")
        self.dtype = torch.bfloat16 if "-" in name else torch.half
        self.kept: list[Any] = []
        with torch.no_grad():
            self()
        self.weights = torch.nn.ParameterList(
            [tensor for tensor in self.kept if isinstance(tensor, torch.nn.Parameter)]
        )

    def forward(self) -> Any:
        return self.layers(Net(self.kept, self.dtype, self.trains), *self.arguments)


def step_of(name: str, model: Model, forward: Callable[[], Any]) -> Callable[[], list[Any]]:
    """A function that runs the model once, and gives the tensors that are checked."""
    if not model.trains:
        return torch.no_grad()(lambda: [forward()])
    is_resnet = name.startswith("resnet")
    sgd = functools.partial(torch.optim.SGD, momentum=0.9)
    adamw = functools.partial(torch.optim.AdamW, capturable=True)
    optimizer = (sgd if is_resnet else adamw)(model.weights, lr=1e-3, fused=True)

    def step() -> list[Any]:
        optimizer.zero_grad()
        model.kept[2].grad = None
        loss, *logits = forward()
        loss.backward()
        optimizer.step()
        if is_resnet:
            return [logits[0].detach(), model.weights[-2].grad]
        return [model.kept[2].grad, model.weights[2].grad]

    return step


def checksums(tensors: list[Any]) -> list[float]:
    return [number for tensor in tensors for number in checksum(tensor)]


def eager(name: str) -> None:
    model = Model(name)
    step = step_of(name, model, model)
    result = checksums(step())
    torch.cuda.reset_peak_memory_stats()
    taken = micros(step)
    report(
        f"models/{name}", "pytorch", taken, checksum=result, bytes=torch.cuda.max_memory_allocated()
    )


def compiled(name: str) -> None:
    model = Model(name)
    config.freezing = not model.trains
    torch.cuda.synchronize()
    began = time.perf_counter()
    step = step_of(name, model, torch.compile(model, dynamic=False, fullgraph=True))
    first = step()
    torch.cuda.synchronize()
    report(f"first/{name}", "torch-compile", (time.perf_counter() - began) * 1e6)
    result = checksums(first)
    step()
    report(f"models/{name}", "torch-compile", micros(captured(step).replay), checksum=result)


if __name__ == "__main__":
    # A backward pass can be captured only if its graph was never on the default stream.
    with torch.cuda.stream(torch.cuda.Stream()):
        eager(sys.argv[1])
        compiled(sys.argv[1])
