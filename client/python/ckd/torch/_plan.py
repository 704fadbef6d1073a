"""Writes the plan of one call, for libckd_torch: what to allocate, and what to launch."""

import _thread
import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ckd._arrays import Layout, dense_strides, layout_of, type_name
from ckd._library import OVERLAP, SLOTS, CLaunch, library
from ckd._problem import make_problem, tensor_of
from ckd.torch import _native
from ckd.torch._host import run_on_host
from ckd.torch._loader import Program, State, program_for
from ckd.torch._native import MAX_RANK, NO_TENSOR, CAllocation, CPlan, CPlanStep, Launcher, code_of, pytorch
from ckd.torch._report import Stays

TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
FULL_ALIGNMENT = 16


class Value(NamedTuple):
    """A tensor of a plan, by its number there."""

    number: int
    dtype: torch.dtype
    layout: Layout
    aligned: bool = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    def is_dense(self, channels_last: bool = False) -> bool:
        axes = zip(self.shape, self.layout.strides, dense_strides(self.shape, channels_last), strict=True)
        return all(length == 1 or stride == dense for length, stride, dense in axes)

    def runs_along(self, channels_last: bool) -> bool:
        """Whether it is in that layout, or a slice of a tensor that is."""
        axes = zip(self.shape, self.layout.strides, dense_strides(self.shape, channels_last), strict=True)
        steps = sorted((dense, stride) for length, stride, dense in axes if length > 1)
        strides = [stride for _, stride in steps]
        return strides == sorted(strides) and strides[:1] in ([], [1])

    def reshaped(self, shape: Sequence[int], strides: Sequence[int]) -> "Value":
        return self._replace(layout=self.layout._replace(shape=tuple(shape), strides=tuple(strides)))

    def over_channels(self, image: "Value") -> "Value":
        """A vector, broadcast."""
        return self.reshaped(image.shape, (0, self.layout.strides[0], *[0] * (len(image.shape) - 2)))


def array_of(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)


def dithers(elements: int) -> bool:
    """For a norm's gradient. The mean of fewer elements is large enough to survive rounding."""
    return elements >= 1 << 14


def address_of(tensor: torch.Tensor) -> int:
    """data_ptr() would end a lazy copy's sharing."""
    return int(torch._C._data_address(tensor) + tensor.storage_offset() * tensor.itemsize)


class Plan:
    """`served` is what PyTorch gave for this very call, if it has run it."""

    def __init__(self, given: Sequence[torch.Tensor | None], tf32: int, served: Sequence[Any] = ()) -> None:
        self.device, self.tf32 = next(tensor for tensor in given if tensor is not None).device, tf32
        self.tensors, self.served = list(given), served
        self.programs: list[Program] = []
        self.failure: str | None = None
        self.native = CPlan(given_count=len(given), workspace=NO_TENSOR)
        self._allocations: list[CAllocation] = []
        self._steps: list[CPlanStep] = []
        self._launches: list[tuple[CPlanStep, Any]] = []
        self._updated: set[int] = set()
        self._predicted: dict[int, tuple[int, ...]] = {}
        self._results: Sequence[Value | None] = ()

    def given(self, number: int, types: Sequence[torch.dtype] = TYPES) -> Value | None:
        tensor = self.tensors[number]
        if tensor is None:
            return None
        if tensor.device != self.device or tensor.layout != torch.strided:
            raise Stays("its tensors are not all in one device's memory")
        if tensor.ndim > MAX_RANK:
            raise Stays(f"it has a tensor of {tensor.ndim} axes")
        if tensor.dtype not in types:
            raise Stays(f"it has a tensor of {tensor.dtype}")
        return Value(number, tensor.dtype, layout_of(tensor), address_of(tensor) % FULL_ALIGNMENT == 0)

    def new(self, shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] | None = None) -> Value:
        shape, strides = tuple(shape), tuple(strides or dense_strides(tuple(shape), False))
        self._allocations.append(CAllocation(code_of(dtype), len(shape), shape, strides))
        layout = Layout(type_name(dtype) or "", dtype.itemsize, shape, strides)
        return Value(self.native.given_count + len(self._allocations) - 1, dtype, layout)

    def result(self, place: int, shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int]) -> Value:
        """`strides` are what PyTorch is expected to give its result at that place."""
        self._predicted[place] = tuple(self.served[place].stride() if self.served else strides)
        return self.new(shape, dtype, self._predicted[place])

    def predicts(self, served: Sequence[Any]) -> bool:
        return all(served[place].stride() == strides for place, strides in self._predicted.items())

    def _write(self, kind: int, to: Value, source: Value | None = None, value: float = 0) -> Value:
        self._steps.append(CPlanStep(kind, to.number, source.number if source else NO_TENSOR, s=(value,)))
        return to

    def copy(self, to: Value, source: Value) -> Value:
        return self._write(_native.STEP_COPY, to, source)

    def fill(self, to: Value, value: float) -> Value:
        return self._write(_native.STEP_FILL, to, value=value)

    def sum_channels(self, to: Value, source: Value) -> Value:
        return self._write(_native.STEP_CHANNEL_SUMS, to, source)

    def laid_out(self, value: Value, channels_last: bool) -> Value:
        """Kernels are far faster on a copy than on a broadcast or transposed tensor."""
        if value.runs_along(channels_last):
            return value
        return self.copy(self.new(value.shape, value.dtype, dense_strides(value.shape, channels_last)), value)

    def launch(
        self,
        op: str,
        read: Mapping[str, Value],
        written: Mapping[str, Value],
        eps: float = 0,
        **settings: Any,
    ) -> None:
        values = {**read, **written}
        if any(0 in value.shape for value in values.values()):
            raise Stays("it has an empty tensor")
        layouts = {name: value.layout for name, value in values.items()}
        problem, slots = make_problem(op, layouts, **settings), [NO_TENSOR] * len(SLOTS)
        for name, value in values.items():
            slots[SLOTS.index(name)] = value.number
            tensor_of(problem, name).alignment = 0 if value.aligned else value.layout.itemsize
        program = program_for(problem, self.device.index)
        self.add_launch(program, slots, lambda launch: run_on_host(problem, layouts, written, launch), eps)
        self.programs.append(program)
        self._updated |= {value.number for value in written.values() if value.number < len(self.tensors)}

    def add_launch(
        self, program: Any, slots: Sequence[int], send: Callable[[CLaunch], None], eps: float = 0
    ) -> None:
        """The program has a `handle` and `workspace_bytes` by the time of link(). On the processor, `send`
        stands in for its launch."""

        def on_host(_: Any, launch: Any) -> int:
            try:
                send(launch.contents)
            except BaseException as error:  # none can pass through C
                self.failure = str(error)
                if isinstance(error, KeyboardInterrupt):
                    _thread.interrupt_main()
                return 1
            return 0

        on_gpu = self.device.index is not None
        launcher = ctypes.cast(library().ckd_launch, Launcher) if on_gpu else Launcher(on_host)
        step = CPlanStep(_native.STEP_LAUNCH, launch=launcher, flags=OVERLAP, eps=eps)
        step.slots, step.slot_count = array_of(ctypes.c_int32, slots), len(slots)
        self._steps.append(step)
        self._launches.append((step, program))

    def failure_of(self, status: int) -> str:
        if status == _native.PLAN_TORCH_FAILED:
            return "PyTorch could not allocate or copy for ckd's kernel"
        return self.failure or library().ckd_error().decode(errors="replace")

    def close(self, results: Sequence[Value | None]) -> None:
        self._results, self.tensors, self.served = results, [], ()

    def is_loaded(self) -> bool:
        return all(program.state is State.READY for program in self.programs)

    def link(self) -> CPlan:
        """Once its programs are loaded."""
        native = self.native
        native.device_type = getattr(pytorch(), f"aoti_torch_device_type_{self.device.type}")()
        native.device_index = -1 if self.device.index is None else self.device.index
        for step, program in self._launches:
            step.program = program.handle
        if workspace_bytes := max((program.workspace_bytes for _, program in self._launches), default=0):
            native.workspace = self.new([workspace_bytes], torch.uint8).number
        results = [value.number if value else NO_TENSOR for value in self._results]
        native.allocations = array_of(CAllocation, self._allocations)
        native.steps = array_of(CPlanStep, self._steps)
        native.results = array_of(ctypes.c_int32, results)
        native.updated = array_of(ctypes.c_int32, sorted(self._updated))
        native.allocation_count, native.step_count = len(self._allocations), len(self._steps)
        native.result_count, native.updated_count = len(results), len(self._updated)
        return native
