"""A run of steps as one sequence in the daemon, which also holds its weights and intermediate results."""

import contextlib
import ctypes
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.fx import Node
from torch.optim.optimizer import register_optimizer_step_post_hook

from ckd._arrays import Layout, dense_strides, empty, layout_of
from ckd._library import OVERLAP, CProblem, CRef, CStep, Error, call, run_plan
from ckd._problem import make_args, make_problem, with_bias
from ckd._session import Session, lock, session
from ckd._sharing import DaemonBlock, aligned, moved
from ckd.torch._steps import Constant, Operand, Step

PLANNED_ALIGNMENT = 16
SPIN_SECONDS = 0.02


class State:
    """A sequence's recording, and what it was made for."""

    recording: "Recording | None" = None
    stamp: Any = None
    weights: Any = ()  # held, so that other tensors cannot take their addresses


_states: "weakref.WeakSet[State]" = weakref.WeakSet()


def reload_weights() -> None:
    """Makes compiled models read their weights again, after a change that PyTorch does not count."""
    with lock():
        for state in _states:
            state.stamp = None


def _after_optimizer_step(optimizer: Any, *_: Any) -> None:
    """Fused optimizers leave the version counters alone."""
    groups = (group for group in optimizer.param_groups if group.get("fused"))
    if stepped := {id(parameter) for group in groups for parameter in group["params"]}:
        with lock():
            for state in _states:
                if not stepped.isdisjoint(map(id, state.weights)):
                    state.stamp = None


register_optimizer_step_post_hook(_after_optimizer_step)


def lay_out(steps: Mapping[Node, Step], sizes: Mapping[Node, int]) -> tuple[dict[Node, int], int]:
    """Offsets for the results in `sizes`, and the bytes that they take. The largest are placed first, each
    in the lowest gap among those that live at the same time."""
    born = {node: index for index, node in enumerate(steps)}
    last_read = {node: index for index, step in enumerate(steps.values()) for node in step.operands()}
    offsets: dict[Node, int] = {}
    for node in sorted(sizes, key=lambda node: -sizes[node]):
        offset = 0
        for other in sorted(offsets, key=offsets.__getitem__):
            together = born[node] <= last_read[other] and born[other] <= last_read[node]
            if together and offsets[other] < offset + sizes[node]:
                offset = max(offset, offsets[other] + sizes[other])
        offsets[node] = offset
    return offsets, max((offsets[node] + sizes[node] for node in sizes), default=0)


class Recording:
    """What the daemon holds for a sequence. It lasts as long as this object."""

    def __init__(self, owner: "Sequence", current: Session, shared: Mapping[Node, Any], weights: Any) -> None:
        self.session, self._id = current, ctypes.c_uint32()
        self._cleanup = contextlib.ExitStack()
        weakref.finalize(self, self._release, current, self._cleanup)

        self._layouts = {node: layout_of(tensor) for node, tensor in shared.items()}
        for node in owner.steps.keys() - shared.keys():
            layout = layout_of(owner.values[node])
            self._layouts[node] = layout._replace(strides=dense_strides(layout.shape, channels_last=True))
        sizes = {node: aligned(self._layouts[node].extent) for node in owner.steps if node not in shared}
        offsets, size = lay_out(owner.steps, sizes)
        arena = self._allocate(size)
        self._places = {node: moved(arena.place, offset) for node, offset in offsets.items()}

        self._constants: list[torch.Tensor] = []
        described = [self._describe(node, step, weights) for node, step in owner.steps.items()]
        uploaded = self._upload()
        # For each step, its tensors: a place, or a node whose place each run gives.
        self._tensors: list[dict[str, Any]] = [
            {
                name: uploaded[at] if isinstance(at, int) else self._places.get(at, at)
                for name, at in where.items()
            }
            for _, where in described
        ]
        self._open = [index for index, step in enumerate(self._tensors) if any(map(is_node, step.values()))]
        self._bound: dict[int, list[tuple[int, int]]] = {}
        self._plans = self._plan([problem for problem, _ in described])

    @staticmethod
    def _release(current: Session, cleanup: contextlib.ExitStack) -> None:
        with lock(), contextlib.suppress(Error):
            if current.handle:
                cleanup.close()

    def _allocate(self, size: int) -> DaemonBlock:
        block = DaemonBlock(self.session.handle, size)
        self._cleanup.callback(block.free)
        return block

    def _describe(self, node: Node, step: Step, weights: Any) -> tuple[CProblem, dict[str, Any]]:
        result = self._layouts[node]
        parts: dict[str, Operand | Constant] = {"x": step.x, "y": Operand(node, step.shape)}
        extras = (*step.extras, step.bias) if step.bias else step.extras
        parts |= {f"d{index}": extra for index, extra in enumerate(extras)}
        parts |= {"w": step.weight} if step.weight else {}
        layouts: dict[str, Layout] = {}
        where: dict[str, Any] = {}
        for name, part in parts.items():
            if isinstance(part, Operand):
                layout, where[name] = self._layouts[part.node].with_unit_axes(part.shape), part.node
            else:
                tensor = part.make(lambda source: weights[source].detach().to("cpu", torch.float32))
                if name == "w":
                    tensor = empty(tensor, tensor.shape, weights[part.sources[0]].dtype, True).copy_(tensor)
                else:
                    tensor = tensor.contiguous().view(-1, *[1] * (len(result.shape) - 2))
                layout, where[name] = layout_of(tensor), len(self._constants)
                self._constants.append(tensor)
            is_extra = name.startswith("d")
            layouts[name] = (
                layout.broadcast(result.shape, name).with_unit_axes(step.shape) if is_extra else layout
            )
        epilogue = with_bias(step.epilogue, len(step.extras)) if step.bias else step.epilogue
        return make_problem(step.op, layouts, epilogue, **step.geometry), where

    def _upload(self) -> list[CRef]:
        block = self._allocate(sum(aligned(tensor.nbytes) for tensor in self._constants))
        places, offset = [], 0
        for tensor in self._constants:
            block.write(offset, tensor.data_ptr(), tensor.nbytes)
            places.append(moved(block.place, offset))
            offset += aligned(tensor.nbytes)
        self._constants.clear()
        return places

    def _plan(self, problems: list[CProblem]) -> list[ctypes.c_uint32]:
        handle, plans = self.session.handle, [ctypes.c_uint32() for _ in problems]
        for problem in problems:
            with contextlib.suppress(Error):  # only a hint; planning reports what is wrong
                call("prefetch", handle, problem, None)
        for problem, plan in zip(problems, plans, strict=True):
            call("plan", handle, problem, None, None, plan, None)
            self._cleanup.callback(call, "release_plan", handle, plan)
        return plans

    def _resolve(self, index: int, places: Mapping[Node, CRef]) -> dict[str, CRef]:
        return {name: places[at] if is_node(at) else at for name, at in self._tensors[index].items()}

    def run(self, places: Mapping[Node, CRef]) -> None:
        handle = self.session.handle
        if not self._id:
            args = [make_args(self._resolve(index, places)) for index in range(len(self._plans))]
            steps = (CStep * len(args))(*map(CStep, self._plans, map(ctypes.pointer, args)))
            call("sequence", handle, steps, len(args), OVERLAP, self._id)
            self._cleanup.callback(call, "release_plan", handle, self._id)
        for index in self._open:
            resolved = self._resolve(index, places)
            wanted = [(place.buffer, place.offset) for place in resolved.values()]
            if self._bound.setdefault(index, wanted) != wanted:
                call("bind_step", handle, self._id, index, make_args(resolved))
                self._bound[index] = wanted
        run_plan(handle, self._id, 0 if self.session.info.driver == "host" else SPIN_SECONDS)


def is_node(value: Any) -> bool:
    return isinstance(value, Node)


def unique(nodes: Iterable[Node]) -> list[Node]:
    return list(dict.fromkeys(nodes))


class Sequence(torch.nn.Module):
    """Takes the values of `inputs` and then of `sources`, and returns those of `outputs`."""

    def __init__(self, steps: dict[Node, Step], outputs: list[Node], values: Mapping[Node, Any]) -> None:
        super().__init__()
        self.steps, self.outputs, self.values = steps, outputs, values
        self.inputs = unique(node for step in steps.values() for node in step.operands() if node not in steps)
        self.sources = unique(node for step in steps.values() for node in step.sources())
        self._results = [
            (tuple(values[node].shape), values[node].stride(), values[node].dtype) for node in outputs
        ]
        self._state = State()
        with lock():
            _states.add(self._state)

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        given, weights = tensors[: len(self.inputs)], tensors[len(self.inputs) :]
        inputs = [x.clone() if x.data_ptr() % PLANNED_ALIGNMENT else x for x in given]
        # With the strides that PyTorch would give, on which later views rely.
        results = [
            inputs[0].new_empty_strided(shape, steps, dtype=dtype) for shape, steps, dtype in self._results
        ]
        shared = dict(zip(self.inputs + self.outputs, inputs + results, strict=True))
        versions = [
            (weight.data_ptr(), 0 if weight.is_inference() else weight._version) for weight in weights
        ]
        with session() as current:
            stamp = current, versions, [x.stride() for x in inputs]
            try:
                self._run(current, stamp, shared, weights, inputs, results)
            except Error as error:
                self._state.recording = None
                if error.status != "lost":
                    raise
                self._run(current, stamp, shared, weights, inputs, results)
        return results

    def _run(
        self, current: Session, stamp: Any, shared: Any, weights: Any, inputs: Any, results: Any
    ) -> None:
        state = self._state
        if state.recording is None or state.stamp != stamp:
            state.recording = None  # which frees the old memory first
            state.recording = Recording(self, current, shared, dict(zip(self.sources, weights, strict=True)))
            state.stamp, state.weights = stamp, weights
        with current.sharing.share(inputs, results) as places:
            state.recording.run({node: places[id(tensor)] for node, tensor in shared.items()})
