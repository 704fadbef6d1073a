"""ResNet-50 in f16 as one sequence, from a process with no GPU runtime. clients.py writes the weights."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from link import Link

TRANSFER_BYTES, ALIGNMENT = 4 << 20, 256
STAGE_BLOCKS = (3, 4, 6, 3)


class Image(NamedTuple):
    buffer: int
    channels: int
    side: int


class ResNet50:
    """`folder` has NAME.weight.npy, as (K, H, W, C), and NAME.bias.npy for each convolution and for fc."""

    def __init__(self, link: Link, folder: Path, batch: int, side: int) -> None:
        self._link, self._folder, self._batch = link, folder, batch
        self._buffers, self._steps = 0, list[dict[str, Any]]()
        self._plans = contextlib.ExitStack()
        self._weights = self._allocate(
            sum(file.stat().st_size + ALIGNMENT for file in folder.glob("*.*.npy"))
        )
        self._weights_end = 0
        self._input = Image(self._allocate(2 * batch * 3 * side * side), 3, side)
        # No result is larger than the first layer's, nor needed beside more than two others.
        largest = 2 * batch * 256 * (-(-side // 4)) ** 2
        held, spare, first, second = (self._allocate(largest) for _ in range(4))

        x = self._convolve("conv1", self._input, first, stride=2)
        x = self._add("max_pool", x, held, x.channels, self._window(3, 2), {})
        for stage, blocks in enumerate(STAGE_BLOCKS, 1):
            for block in range(blocks):
                name, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
                y = self._convolve(f"{name}.conv1", x, first)
                y = self._convolve(f"{name}.conv2", y, second, stride)
                if block == 0:
                    x = self._convolve(f"{name}.downsample.0", x, first, stride, relu=False)
                x = self._convolve(f"{name}.conv3", y, spare, residual=x)
                held, spare = spare, held
        x = self._add("avg_pool", x, first, x.channels, {"filter": [x.side] * 2}, {})
        self._scores = self._convolve("fc", x, second, relu=False)
        self._sequence = self._plans.enter_context(link.plan("sequence", steps=self._steps, overlap=True))

    def _allocate(self, size: int) -> int:
        self._buffers += 1
        self._link.call("alloc", buffer=self._buffers, size=size)
        return self._buffers

    def _write(self, buffer: int, offset: int, array: np.ndarray) -> None:
        data = array.tobytes()
        for start in range(0, len(data), TRANSFER_BYTES):
            piece = data[start : start + TRANSFER_BYTES]
            self._link.call("write", buffer=buffer, offset=offset + start, data=piece)

    def _upload(self, array: np.ndarray) -> list[int]:
        offset = self._weights_end
        self._write(self._weights, offset, array)
        self._weights_end += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
        return [self._weights, offset]

    @staticmethod
    def _window(taps: int, stride: int) -> dict[str, Any]:
        pad = [taps // 2] * 2
        return {"filter": [taps] * 2, "stride": [stride] * 2, "pad_left": pad, "pad_right": pad}

    def _add(
        self, op: str, x: Image, buffer: int, channels: int, settings: dict[str, Any], args: dict[str, Any]
    ) -> Image:
        shape = {"batch": self._batch, "in_channels": x.channels, "input": [x.side] * 2}
        problem = {"op": op, "type": "f16", **shape, **settings}
        args = {"x": [x.buffer, 0], "y": [buffer, 0], **args}
        plan = self._plans.enter_context(self._link.plan("plan", problem=problem, args=args))
        self._steps.append({"plan": plan["plan"]})
        return Image(buffer, channels, -(-x.side // settings.get("stride", [x.side])[0]))

    def _convolve(
        self,
        name: str,
        x: Image,
        buffer: int,
        stride: int = 1,
        relu: bool = True,
        residual: Image | None = None,
    ) -> Image:
        weight, bias = (np.load(self._folder / f"{name}.{part}.npy") for part in ("weight", "bias"))
        args = {"w": self._upload(weight), "d1" if residual else "d0": self._upload(bias)}
        total = "acc + d1 + d0" if residual else "acc + d0"
        settings = {
            **self._window(weight.shape[1], stride),
            "out_channels": len(weight),
            "epilogue": f"relu({total})" if relu else total,
            "tensors": {"d1" if residual else "d0": {"type": "f32", "layout": "channel"}},
        }
        args |= {"d0": [residual.buffer, 0]} if residual else {}
        return self._add("fwd", x, buffer, len(weight), settings, args)

    def run(self) -> None:
        """On the images that the daemon has already."""
        self._link.call("run", plan=self._sequence["plan"], time=False)

    def classify(self, images: np.ndarray) -> np.ndarray:
        """Takes (N, H, W, C), and gives the scores."""
        self._write(self._input.buffer, 0, images)
        self.run()
        size = 2 * self._batch * self._scores.channels
        data = self._link.call("read", buffer=self._scores.buffer, size=size)["data"]
        return np.frombuffer(data, np.float16).reshape(self._batch, -1)
