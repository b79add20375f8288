"""Checks the resnet example against PyTorch: its logits, its errors and its speed.

Usage: resnet.py BUNDLE [RESNET18.safetensors]. The file is timm/resnet18.a1_in1k's; without it
only models with random weights are checked.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import skimage
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.fx.experimental.optimization import fuse
from torchvision import transforms

EXAMPLE = Path(sys.argv[1]) / "examples/resnet"
PHOTOS = [Path(skimage.data_dir) / name for name in ("chelsea.png", "coffee.png", "rocket.jpg")]
torch.backends.cudnn.allow_tf32 = False
torch.set_grad_enabled(False)


def example(weights, *options):
    command = [EXAMPLE, weights, *PHOTOS, *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def check_logits(name, weights, folder, *options):
    run = example(weights, "--save", folder / "out.safetensors", *options)
    assert run.returncode == 0, run.stderr
    saved = load_file(folder / "out.safetensors")
    model = torchvision.models.get_model(name).eval()
    model.load_state_dict(load_file(weights))
    expected = model(saved["input"].permute(0, 3, 1, 2).float())
    error = ((saved["logits"] - expected).norm(dim=1) / expected.norm(dim=1)).max()
    print(f"{name}: relative L2 error {error:.1e}")
    assert error < 1e-2
    return model, run.stdout


def random_weights(name, dtype, folder):
    torch.manual_seed(0)
    model = torchvision.models.get_model(name)
    for key, value in model.named_parameters():
        if key.endswith("bn3.weight"):
            value.uniform_(0.1, 0.3)
    for _ in range(30):  # Gives the batch norms statistics that keep activations in range.
        model.cuda()(torch.randn(8, 3, 64, 64, device="cuda"))
    state = {k: v.to(dtype) if v.is_floating_point() else v for k, v in model.state_dict().items()}
    save_file(state, folder / "random.safetensors")
    return folder / "random.safetensors"


def eager_microseconds(model, batch):
    torch.backends.cudnn.benchmark = True
    model = fuse(model).cuda().half().to(memory_format=torch.channels_last)
    x = torch.randn(batch, 3, 224, 224, device="cuda").half().to(memory_format=torch.channels_last)
    times = []
    for _ in range(31):
        start = time.perf_counter()
        model(x)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def main(folder):
    for pretrained in sys.argv[2:]:
        model, printed = check_logits("resnet18", pretrained, folder)
        print(printed)
        prepare = transforms._presets.ImageClassification(crop_size=224)
        expected = model(torch.stack([prepare(Image.open(photo)) for photo in PHOTOS])).argmax(1)
        tops = [int(top) for top in re.findall(r"class (\d+)", printed)[::5]]
        assert tops[:2] == expected.tolist()[:2], (tops, expected)

    check_logits("resnet34", random_weights("resnet34", torch.bfloat16, folder), folder)
    check_logits("resnet152", random_weights("resnet152", torch.float16, folder), folder)
    weights = random_weights("resnet50", torch.float32, folder)
    model, printed = check_logits("resnet50", weights, folder, "--time", "128")
    print(printed.splitlines()[-1], f"against PyTorch eager {eager_microseconds(model, 128):.0f}")

    broken = folder / "broken.safetensors"
    broken.write_bytes(weights.read_bytes()[:1_000_000])
    assert re.search("broken.safetensors.*truncated", example(broken).stderr, re.DOTALL)
    save_file({k: v for k, v in load_file(weights).items() if k != "layer2.1.bn2.bias"}, broken)
    assert "`layer2.1.bn2.bias` is missing" in example(broken).stderr


with tempfile.TemporaryDirectory() as directory:
    main(Path(directory))
