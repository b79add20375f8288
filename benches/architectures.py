"""The twelve models in PyTorch, layer for layer as in bench/models."""

from typing import Any

import torch
from nets import Net
from torch.nn import functional
from torch.nn.functional import gelu, hardswish, relu

SIDE = 224
CLASSES = 1000
HEAD = 64
BOTTLENECKS = [
    (width, stride if block == 0 else 1, block == 0)
    for width, blocks, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]
    for block in range(blocks)
]
# The window, the wide channels, the result's, the gate's (zero for none), the activation, the stride.
INVERTED_RESIDUALS: list[tuple[int, int, int, int, Any, int]] = [
    (3, 16, 16, 0, relu, 1),
    (3, 64, 24, 0, relu, 2),
    (3, 72, 24, 0, relu, 1),
    (5, 72, 40, 24, relu, 2),
    (5, 120, 40, 32, relu, 1),
    (5, 120, 40, 32, relu, 1),
    (3, 240, 80, 0, hardswish, 2),
    (3, 200, 80, 0, hardswish, 1),
    (3, 184, 80, 0, hardswish, 1),
    (3, 184, 80, 0, hardswish, 1),
    (3, 480, 112, 120, hardswish, 1),
    (3, 672, 112, 168, hardswish, 1),
    (5, 672, 160, 168, hardswish, 2),
    (5, 960, 160, 240, hardswish, 1),
    (5, 960, 160, 240, hardswish, 1),
]
VOLUME = [1, 1, 96, 96, 96]
LATENTS = [8, 640, 32, 32]
SPECTROGRAMS = [8, 80, 3000]
WHISPER_WIDTH = 768
WHISPER_LAYERS = 12
LLAMA_WIDTH = 2048
LLAMA_WORDS = 128_256
LONGEST = 2048
LENGTHS = [17, 120, 333, 512, 800, 1100, 1500, 2000]
TRAINING_BATCH = 64
GPT2_INPUT = [8, 1024, 768]
GPT2_WORDS = 50_257


def resnet50(net: Net, batch: int) -> Any:
    x = relu(net.conv(net.image([batch, 3, SIDE, SIDE]), 64, 7, 2))
    x = functional.max_pool2d(x, 3, 2, 1)
    for width, stride, projects in BOTTLENECKS:
        t = relu(net.conv(relu(net.conv(x, width, 1)), width, 3, stride))
        if projects:
            x = net.conv(x, 4 * width, 1, stride)
        x = relu(net.conv(t, 4 * width, 1) + x)
    return net.linear(x.mean([2, 3]), CLASSES)


def convnext(net: Net, batch: int) -> Any:
    x = net.layer_norm(net.conv(net.image([batch, 3, SIDE, SIDE]), 96, 4, 4).movedim(1, -1))
    for width, blocks in [(96, 3), (192, 3), (384, 9), (768, 3)]:
        if width > 96:
            x = net.conv(net.layer_norm(x).movedim(-1, 1), width, 2, 2).movedim(1, -1)
        for _ in range(blocks):
            t = net.layer_norm(net.conv(x.movedim(-1, 1), width, 7, 1, width).movedim(1, -1))
            t = net.linear(gelu(net.linear(t, 4 * width)), width)
            x = x + t * net.vector(width, 0.2)
    return net.linear(net.layer_norm(x.mean([1, 2])), CLASSES)


def mobilenet(net: Net, batch: int) -> Any:
    x = hardswish(net.conv(net.image([batch, 3, SIDE, SIDE]), 16, 3, 2))
    for size, wide, channels, squeezed, activation, stride in INVERTED_RESIDUALS:
        t = x if wide == x.shape[1] else activation(net.conv(x, wide, 1))
        t = activation(net.conv(t, wide, size, stride, wide))
        if squeezed:
            gate = relu(net.conv(t.mean([2, 3], keepdim=True), squeezed, 1))
            t = t * functional.hardsigmoid(net.conv(gate, wide, 1))
        t = net.conv(t, channels, 1)
        x = x + t if x.shape == t.shape and stride == 1 else t
    x = hardswish(net.conv(x, 960, 1)).mean([2, 3])
    return net.linear(hardswish(net.linear(x, 1280)), CLASSES)


def unet3d(net: Net) -> Any:
    def twice(x: Any, channels: int) -> Any:
        for _ in range(2):
            x = net.group_norm(net.conv(x, channels, 3), 8)
        return x

    def up(x: Any, skip: Any) -> Any:
        return twice(torch.cat([functional.interpolate(x, scale_factor=2), skip], 1), skip.shape[1])

    top = twice(net.image(VOLUME), 32)
    middle = twice(functional.max_pool3d(top, 2), 64)
    return net.conv(up(up(twice(functional.max_pool3d(middle, 2), 128), middle), top), 3, 1)


def resblock(net: Net) -> Any:
    channels = LATENTS[1]
    x = net.image(LATENTS)
    time = net.image([*LATENTS[:2], 1, 1])
    t = net.conv(net.group_norm(x, 32), channels, 3) + time
    t = net.conv(net.group_norm(t, 32), channels, 3) + x
    return net.conv(functional.interpolate(t, scale_factor=2), channels, 3)


def transformer_block(net: Net, x: Any, is_decoder: bool) -> Any:
    width = x.shape[-1]
    heads = net.linear(net.layer_norm(x), 3 * width).unflatten(-1, [-1, HEAD]).transpose(1, 2)
    q, k, v = heads.chunk(3, 1)
    attended = functional.scaled_dot_product_attention(q, k, v, is_causal=is_decoder)
    x = x + net.linear(attended.transpose(1, 2).flatten(2), width)
    hidden = net.linear(net.layer_norm(x), 4 * width)
    return x + net.linear(gelu(hidden, approximate="tanh" if is_decoder else "none"), width)


def whisper(net: Net) -> Any:
    x = gelu(net.conv(net.image(SPECTROGRAMS), WHISPER_WIDTH, 3))
    x = gelu(net.conv(x, WHISPER_WIDTH, 3, 2)).transpose(1, 2).contiguous()
    x = x + net.constant(x.shape[1:], 0, 0.5)
    for _ in range(WHISPER_LAYERS):
        x = transformer_block(net, x, False)
    return net.layer_norm(x)


def llama_decode(net: Net) -> Any:
    def normalize(x: Any) -> Any:
        return functional.rms_norm(x, [LLAMA_WIDTH], net.vector(LLAMA_WIDTH, 1), 1e-5)

    batch = len(LENGTHS)
    count = LLAMA_WIDTH // HEAD
    shared = count // 4
    positions = net.keep(lambda _: torch.tensor(LENGTHS).cuda() - 1)
    tables = [net.constant([LONGEST, HEAD // 2], 0, 1, torch.float) for _ in range(2)]
    cos, sin = (table[positions, None] for table in tables)
    sequences = torch.arange(batch, device=positions.device)
    visible = torch.arange(LONGEST, device=positions.device) <= positions[:, None, None, None]
    x = net.image([batch, LLAMA_WIDTH])
    for _ in range(4):
        heads = net.linear(normalize(x), (count + 2 * shared) * HEAD, False).view(batch, -1, HEAD)
        a, b = heads[:, : count + shared].chunk(2, -1)
        turned = torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)
        keys, values = (
            net.constant([batch, shared, LONGEST, HEAD], 0, 1, last=False) for _ in range(2)
        )
        keys[sequences, :, positions] = turned[:, count:]
        values[sequences, :, positions] = heads[:, count + shared :]
        # The heads that share keys are the queries of one head.
        q = turned[:, :count].view(batch, shared, -1, HEAD)
        attended = functional.scaled_dot_product_attention(q, keys, values, visible)
        x = x + net.linear(attended.flatten(1), LLAMA_WIDTH, False)
        gate, up = net.linear(normalize(x), 8 * LLAMA_WIDTH, False).chunk(2, -1)
        x = x + net.linear(functional.silu(gate) * up, LLAMA_WIDTH, False)
    return net.linear(normalize(x), LLAMA_WORDS, False)


def resnet50_train(net: Net) -> Any:
    """Gives the loss and the logits."""

    def unit(x: Any, channels: int, size: int, stride: int = 1, gain: float = 1) -> Any:
        return net.batch_norm(net.conv(x, channels, size, stride), gain)

    net.skip()
    x = relu(unit(net.image([TRAINING_BATCH, 3, SIDE, SIDE]), 64, 7, 2))
    x = functional.max_pool2d(x, 3, 2, 1)
    for width, stride, projects in BOTTLENECKS:
        t = unit(relu(unit(relu(unit(x, width, 1)), width, 3, stride)), 4 * width, 1, gain=0.2)
        x = relu(t + (unit(x, 4 * width, 1, stride) if projects else x))
    logits = net.linear(x.mean([2, 3]), CLASSES)
    return net.cross_entropy(logits), logits


def gpt2_train(net: Net) -> Any:
    """Gives the loss. The input is the third thing that it keeps."""
    net.skip()
    net.skip()
    batch, tokens, width = GPT2_INPUT
    is_new = len(net.kept) == 2
    x = net.image([batch * tokens, width])
    if is_new:
        x.requires_grad_()
    x = net.layer_norm(transformer_block(net, x.view(GPT2_INPUT), True))
    return (net.cross_entropy(net.linear(x.flatten(0, 1), GPT2_WORDS, False)),)
