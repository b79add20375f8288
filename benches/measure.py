"""Inputs, checksums and timing for the peers, each done as benches/bench/measure.rs does it."""

import json
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

PERIOD = 8191
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}

torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False


def pattern(dims: Sequence[int], seed: int, dtype: Any = torch.half, nhwc: bool = False) -> Any:
    """Numbers from -1 to 1 that look random, in row-major order of the dims."""
    i, count = torch.arange(PERIOD), math.prod(dims)
    period = ((31 * i * i + 17 * i + 101 * seed * (i + 1)) % PERIOD).double() / 4095 - 1
    tensor = period.to(dtype).cuda().repeat(-(-count // PERIOD))[:count].view(dims)
    return (
        tensor.contiguous(memory_format=CHANNELS_LAST[len(dims)])
        if nhwc and len(dims) > 3
        else tensor
    )


def checksum(tensor: Any) -> list[float]:
    """The scalar product with a pattern, and the norm."""
    wide = tensor.detach().float()
    return [(wide * pattern(wide.shape, 99, torch.float)).sum().item(), wide.norm().item()]


def timed_round(calls: int, call: Callable[[], object]) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / calls


def micros(call: Callable[[], object]) -> float:
    """The median of nine rounds of about 3 ms, or of at least three calls, once warm."""
    timed_round(2, call)
    calls = int(min(max(3000 / timed_round(3, call), 3), 300))
    return statistics.median(timed_round(calls, call) for _ in range(9))


def captured(call: Callable[[], object], times: int = 1) -> Any:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(times):
            call()
    return graph


def report(case: str, name: str, microseconds: float, **more: object) -> None:
    print(
        json.dumps({"case": case, "impl": name, "micros": round(microseconds, 2), **more}),
        flush=True,
    )


def checked(case: str, name: str, call: Callable[[], Any]) -> None:
    """Times a call that returns its result."""
    result = checksum(call())
    report(case, name, micros(call), checksum=result)
