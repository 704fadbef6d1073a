#!/usr/bin/env python3
"""Peak memory of an NVIDIA GPU during inference in f16, with eager PyTorch and with the ckd backend and its
daemon. Each is a process of its own. The database must be warm: run models.py with it first."""

import argparse
import subprocess
import sys

from gpu_memory import Meter

DEFAULT_MODELS = ["resnet50:128", "mobilenet_v2:128", "resnext50_32x4d:128"]
CALLS = 3


def serve(way: str, case: str, db: str) -> None:
    """Touches the GPU only once it has been given a line."""
    import ckd.torch
    import torch
    import torchvision

    name, _, batch = case.partition(":")
    model = torchvision.models.get_model(name).eval().to(torch.float16, memory_format=torch.channels_last)
    x = torch.randn(int(batch), 3, 224, 224).to(torch.float16, memory_format=torch.channels_last)
    print("ready", flush=True)
    input()
    if way == "context":
        torch.cuda.mem_get_info()
    else:
        model, x = model.cuda(), x.cuda()
        if way == "ckd":
            ckd.connect(device="cuda", db=db)
            model = torch.compile(model, backend="ckd")
        with torch.no_grad():
            for _ in range(CALLS):
                model(x)
        torch.cuda.synchronize()
    print("done", flush=True)
    input()


def peak_mib(child: "subprocess.Popen[str]") -> float:
    assert child.stdout
    meter = Meter()
    with meter.readings() as readings:
        print(file=child.stdin, flush=True)
        if not child.stdout.readline():
            sys.exit("a measured process failed")
        readings.append(meter.used_mib())
    child.communicate("\n")
    return max(readings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=DEFAULT_MODELS, metavar="MODEL:BATCH")
    parser.add_argument("--db", required=True)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        serve(options.child, options.models[0], options.db)
        return
    try:
        Meter()
    except OSError as error:
        parser.error(f"this needs an NVIDIA GPU: {error}")

    def start(way: str, case: str) -> "subprocess.Popen[str]":
        command = [sys.executable, __file__, "--child", way, "--db", options.db, case]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    context = start("context", options.models[0])
    pairs = {case: [start(way, case) for way in ("eager", "ckd")] for case in options.models}
    for child in (context, *(child for pair in pairs.values() for child in pair)):
        if not (child.stdout and child.stdout.readline()):
            sys.exit("a measured process failed")
    print(f"# one CUDA context takes {peak_mib(context):.0f} MiB\nmodel\teager_mib\tckd_mib", flush=True)
    for case, pair in pairs.items():
        print(case, *(f"{peak_mib(child):.0f}" for child in pair), sep="\t", flush=True)


if __name__ == "__main__":
    main()
