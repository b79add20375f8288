"""Runs the benchmark and its peers one after another, and prints a line of JSON for each result.

Usage: run.py BENCH [CASE...], where a case is one of CASES, or one model, as in models/unet3d.
The peers need torch and torchvision, and one needs nvidia-cudnn-frontend.
A result that disagrees with another's fails the run.
"""

import importlib.util
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

CASES = [
    "call",
    "convs53",
    "resnet50",
    "attention",
    "start",
    "models",
    "serve",
    "wide",
    "bandwidth",
    "fusions",
    "trial",
]
MODELS = [
    f"models/{name}"
    for name in (
        "resnet50/b1",
        "resnet50/b128",
        "convnext/b1",
        "convnext/b64",
        "mobilenet/b1",
        "mobilenet/b64",
        "unet3d",
        "resblock",
        "resnet50-train",
        "whisper",
        "gpt2-train",
        "llama-decode",
    )
]
HERE = Path(__file__).resolve().parent
# How far two results' checksums may differ, relative to the norm.
TOLERANCE = 0.03


class Run:
    def __init__(self, bench: str, folder: Path) -> None:
        self.folder, self.failed = folder, False
        self.ours, self.pytorch = (
            [bench, str(folder)],
            [sys.executable, str(HERE / "peer.py"), str(folder)],
        )
        self.checksums: dict[str, list[float]] = {}
        self.environment = dict(os.environ)
        # Every side must load the same cuDNN: PyTorch's. cudarc asks for an unversioned name.
        wheel = importlib.util.find_spec("nvidia.cudnn")
        for root in (wheel and wheel.submodule_search_locations) or []:
            (folder / "libcudnn.so").symlink_to(Path(root) / "lib/libcudnn.so.9")
            search = f"{folder}:{root}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}"
            self.environment |= {
                "CUDNN_PATH": str(Path(root).parents[1]),
                "LD_LIBRARY_PATH": search,
            }

    def start(self, command: list[str], **variables: str) -> subprocess.Popen[str]:
        pipe, environment = subprocess.PIPE, self.environment | variables
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)

    def finish(self, process: subprocess.Popen[str]) -> None:
        began = time.monotonic()
        for line in process.communicate("\n")[0].splitlines():
            self.publish(json.loads(line))
        print(
            f"{process.args!r}: status {process.returncode}, {time.monotonic() - began:.0f} s",
            file=sys.stderr,
        )
        self.failed |= process.returncode != 0

    def step(self, command: list[str], **variables: str) -> None:
        self.finish(self.start(command, **variables))

    def publish(self, result: dict[str, Any]) -> None:
        own = [math.nan if number is None else number for number in result.pop("checksum", [])]
        first = self.checksums.setdefault(result["case"], own)
        if not all(
            abs(a - b) <= TOLERANCE * first[i | 1] for i, (a, b) in enumerate(zip(own, first))
        ):
            result["wrong"], self.failed = [own[:4], first[:4]], True
        if result["impl"] != "fill":
            print(json.dumps(result), flush=True)

    def compile_all(self) -> None:
        processes = [self.start([*self.pytorch, f"compiled:{batch}"]) for batch in (1, 32, 128)]
        for process in processes:
            assert process.stdout
            process.stdout.readline()
        for process in processes:
            self.finish(process)

    def run_model(self, name: str) -> None:
        with tempfile.TemporaryDirectory() as cache:
            cold = {"CUDA_CACHE_DISABLE": "1", "TORCHINDUCTOR_CACHE_DIR": cache}
            self.step([sys.executable, str(HERE / "models.py"), name], **cold)
            self.step([*self.ours, f"models:{name}"], **cold)
        self.step([*self.ours, f"tuned:{name}"])

    def run(self, cases: list[str]) -> None:
        shared = [
            case for case in ("resnet50", "call", "attention", "wide", "fusions") if case in cases
        ]
        self.step([*self.pytorch, "weights", *shared])
        for case in cases:
            if case != "start" and not case.startswith("models"):
                self.step([*self.ours, case])
        for case in MODELS:
            if case in cases or "models" in cases:
                self.run_model(case.removeprefix("models/"))
        if "resnet50" in cases:
            self.compile_all()
        if "convs53" in cases and importlib.util.find_spec("cudnn"):
            self.step([sys.executable, str(HERE / "frontend.py")])
        elif "convs53" in cases:
            print("nvidia-cudnn-frontend is not installed, so it is left out", file=sys.stderr)
        if "serve" in cases:
            for side in (self.pytorch, self.ours):
                self.step([*side, "serve/llama"], CUDA_CACHE_DISABLE="1")
        if "start" in cases:
            for case in ("start/resnet50", "start/resnet50:tuned"):
                self.step([*self.pytorch, case], CUDA_CACHE_DISABLE="1")
            for case in (
                "resnet50:cudnnxx-cold",
                "resnet50:fill",
                "resnet50:cudnnxx",
                "attention:cudnnxx-cold",
                "attention:cudnnxx",
            ):
                self.step([*self.ours, f"start/{case}"], CUDA_CACHE_DISABLE="1")


if unknown := set(sys.argv[2:]) - {*CASES, *MODELS}:
    sys.exit(f"there is no case {unknown.pop()}; the cases are {', '.join(CASES + MODELS)}")
with tempfile.TemporaryDirectory() as directory:
    benchmark = Run(sys.argv[1], Path(directory))
    benchmark.run(sys.argv[2:] or CASES)
sys.exit(benchmark.failed)
