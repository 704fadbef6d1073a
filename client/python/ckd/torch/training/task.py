"""A step as a task of ckd::run."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils._sympy.printers import PythonPrinter

from ckd._library import Error
from ckd.torch import _report
from ckd.torch._loader import wait_for
from ckd.torch._native import MODE_TF32
from ckd.torch._plan import TYPES, Plan, Value, dithers
from ckd.torch._report import Stays
from ckd.torch._run import KINDS, Site, insert_run, task_of
from ckd.torch.training import fallback
from ckd.torch.training.nodes import Call, calls_of, fixed, inherit, value
from ckd.torch.training.operators import RUNNING_STATISTICS
from ckd.torch.training.step import CONVOLUTIONS, RUNNING, Step, name_of

KIND = "step"


def write_launch(plan: Plan, step: Step, operands: Sequence[Value], sizes: Sequence[int]) -> list[Value]:
    tensors = step.allocate([operand.shape for operand in operands], sizes, "meta")
    results = [plan.new(tensor.shape, tensor.dtype, tensor.stride()) for tensor in tensors]
    read, written = dict(zip(step.read, operands, strict=True)), dict(zip(step.written, results, strict=True))
    for name, operand in list(read.items()):
        if name in RUNNING:
            written[name] = read.pop(name)
        elif len(operand.shape) == 1 and name == "d0":
            read[name] = operand.over_channels(results[0])
        elif len(operand.shape) == 1 and not operand.is_dense():
            read[name] = plan.copy(plan.new(operand.shape, operand.dtype), operand)
    fields = {name: getattr(step, name) for name in ("epilogue", "dy_expr", "groups")}
    fields |= {name: True for name in ("per_pixel", "centred", "per_image") if getattr(step, name)}
    fields["window"] = step.window and step.geometry()
    fields["output_pad"] = step.output_pad and tuple(step.output_pad)
    if step.op in CONVOLUTIONS and operands[0].dtype == torch.float32:
        uses_cudnn = plan.device.type == "cuda" and not torch.version.hip
        fields["tf32"] = bool(plan.tf32 & MODE_TF32 and uses_cudnn)
    if step.op in ("bn_bwd", "norm_bwd"):
        fields["dither"] = dithers(math.prod(read["x"].shape) // math.prod(read["mean"].shape))
    plan.launch(step.op, read, written, step.eps, **fields)
    return results


@dataclasses.dataclass(frozen=True)
class StepTask:
    """A graph's first task lists all of its steps, forward and backward, so that they are tuned together.
    Their lengths may be formulas of `symbols`, whose values come after the step's own sizes."""

    step: Step
    policy: str
    graph: Sequence[Any] = ()
    symbols: Sequence[str] = ()

    @classmethod
    def of(cls, description: Mapping[str, Any]) -> "StepTask":
        return dataclasses.replace(cls(**description), step=Step(**description["step"]))

    def description(self) -> dict[str, Any]:
        return vars(self) | {"step": self.step.description()}

    def predict(self, tensors: Sequence[Tensor], sizes: Sequence[Any]) -> list[Tensor]:
        return self.step.allocate([tensor.shape for tensor in tensors], sizes, tensors[0].device)

    def load_graph(self, like: Plan, sizes: Sequence[int]) -> None:
        plan = Plan(like.tensors, like.tf32)
        scope = dict(zip(reversed(self.symbols), reversed(sizes), strict=False)) | {"math": math}

        def numbers(formulas: Sequence[int | str]) -> list[int]:
            return [eval(formula, scope) if isinstance(formula, str) else formula for formula in formulas]

        for step, layouts, own_sizes in self.graph:
            with contextlib.suppress(Stays, Error, NameError):  # its own call will deal with it
                operands = [
                    plan.new(numbers(shape), getattr(torch, dtype), numbers(strides))
                    for dtype, shape, strides in layouts
                ]
                write_launch(plan, Step(**step), operands, numbers(own_sizes))
        for program in plan.programs:
            program.policy = self.policy
        wait_for(plan.programs)

    def plan(self, site: Site, plan: Plan, sizes: Sequence[int]) -> Sequence[Value]:
        if self.graph:
            self.load_graph(plan, sizes)
        operands = [plan.given(number, (*TYPES, torch.int8)) for number in range(len(plan.tensors))]
        results = write_launch(plan, self.step, [operand for operand in operands if operand], sizes)
        plan.native.momentum, plan.programs[0].policy = self.step.momentum, self.policy
        return results

    def serve(self, tensors: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
        return fallback.serve(self.step, tensors, sizes)

    def count(self, calls: int, reason: str | None) -> None:
        _report.count(self.step.label(), reason, calls)


KINDS[KIND] = StepTask.of


def task_at(node: Node) -> StepTask | None:
    task = task_of(node.args[-1]) if node.target == torch.ops.ckd.run.default else None
    return task if isinstance(task, StepTask) else None


def replace_with_run(old: Node, task: StepTask, tensors: Sequence[Node], sizes: Sequence[Node]) -> list[Node]:
    graph = old.graph
    with graph.inserting_before(old):
        results = insert_run(graph, KIND, task.description(), tensors, sizes)
    for node in (results[0].all_input_nodes[0], *results):
        inherit(node, old)
    for user in list(old.users):
        user.replace_all_uses_with(inherit(results[user.args[1]], user))  # type: ignore[index]
        graph.erase_node(user)
    graph.erase_node(old)
    return results


def update_of(call: Node, step: Step) -> Node | None:
    """The node that updates a batchnorm's running statistics."""
    means = [user for user in call.users if list(step.written)[user.args[1]] == "mean"]  # type: ignore[index]
    updates = [user for mean in means for user in mean.users if user.target == RUNNING_STATISTICS]
    return updates[0] if len(updates) == 1 else None


def updating(step: Step, update: Node) -> Step:
    return dataclasses.replace(step, read=[*step.read, *RUNNING], momentum=update.args[4])


def formulas(numbers: Sequence[Any]) -> list[int | str]:
    return [PythonPrinter().doprint(n.node.expr) if fixed(n) is None else int(n) for n in numbers]


def outline(call: Call) -> Any:
    """The step as it is likely to run."""
    step, operands = call.step, list(call.operands.values())
    if update := update_of(call.node, step):
        step, operands = updating(step, update), operands + update.args[0]
    layouts = [(name_of(t.dtype), formulas(t.shape), formulas(t.stride())) for t in map(value, operands)]
    return step.description(), layouts, formulas([value(size) for size in call.node.args[1]])


def insert_runs(graph: Graph, policy: str) -> None:
    calls = calls_of(graph)
    outlines = {json.dumps(item): item for item in map(outline, calls)}
    inputs = [node for node in graph.find_nodes(op="placeholder") if isinstance(value(node), torch.SymInt)]
    symbols = {str(value(node).node.expr): node for node in inputs if value(node).node.expr.is_symbol}
    for call in calls:
        task, (tensors, sizes, _) = StepTask(call.step, policy), call.node.args
        if call is calls[0]:
            task = dataclasses.replace(task, graph=list(outlines.values()), symbols=list(symbols))
            sizes = [*sizes, *symbols.values()]
        replace_with_run(call.node, task, tensors, sizes)
