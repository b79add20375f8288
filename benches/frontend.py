"""cudnn-frontend on ResNet-50's convolutions: the best of ten engines, as a CUDA graph."""

import functools
from collections.abc import Iterator
from typing import Any

import cudnn
import torch
from measure import captured, checksum, micros, pattern, report, timed_round

HANDLE = cudnn.create_handle()


def layers() -> Iterator[tuple[int, int, int, int, int, int]]:
    """Channels, filters, the input's side, the filter's side, the stride, and how many there are."""
    yield 3, 64, 224, 7, 2, 1
    for stage, blocks in enumerate((3, 4, 6, 3)):
        width, side, stride = 64 << stage, 56 >> stage, min(stage, 1) + 1
        channels = 2 * width if stage else 64
        yield channels, width, side * stride, 1, 1, 1
        yield width, width, side * stride, 3, stride, 1
        yield channels, 4 * width, side * stride, 1, stride, 1
        yield width, 4 * width, side, 1, 1, blocks
        yield 4 * width, width, side, 1, 1, blocks - 1
        yield width, width, side, 3, 1, blocks - 1


def time_layer(
    batch: int, channels: int, filters: int, side: int, size: int, stride: int
) -> tuple[float, Any]:
    out = side // stride
    dims = [
        [batch, channels, side, side],
        [filters, channels, size, size],
        [1, filters, 1, 1],
        [batch, filters, out, out],
    ]
    tensors = [pattern(each, seed, nhwc=True) for seed, each in enumerate(dims, 1)]
    half, single = cudnn.data_type.HALF, cudnn.data_type.FLOAT
    graph = cudnn.pygraph(
        io_data_type=half, intermediate_data_type=single, compute_data_type=single, handle=HANDLE
    )
    x, w, bias = (
        graph.tensor(dim=[n, c, h, w], stride=[c * h * w, 1, c * w, c]) for n, c, h, w in dims[:3]
    )
    product = graph.conv_fprop(x, w, padding=[size // 2] * 2, stride=[stride] * 2, dilation=[1, 1])
    y = graph.relu(graph.bias(product, bias)).set_output(True)
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A])
    graph.check_support()
    pack = dict(zip((x, w, bias, y), tensors))

    def launch(index: int, workspace: Any) -> None:
        cudnn.set_stream(HANDLE, torch.cuda.current_stream().cuda_stream)
        graph.execute_plan_at_index(pack, workspace, index, handle=HANDLE)

    replays = []
    for index in range(min(graph.get_execution_plan_count(), 10)):
        try:
            graph.build_plan_at_index(index)
        except cudnn.cudnnGraphNotSupportedError:
            continue
        workspace = torch.empty(
            graph.get_workspace_size_plan_at_index(index) + 1, dtype=torch.uint8, device="cuda"
        )
        call = functools.partial(launch, index, workspace)
        call()
        replay = captured(call, 10).replay
        replays.append((min(timed_round(1, replay) for _ in range(3)), replay, call))
    return micros(min(replays, key=lambda timed: timed[0])[1]) / 10, tensors[3]


for batch in (1, 32, 128):
    total, checksums = 0.0, []
    for *layer, count in layers():
        time_taken, result = time_layer(batch, *layer)
        total += time_taken * count
        checksums += checksum(result)
    report(f"convs53/b{batch}", "frontend", total, checksum=checksums)
