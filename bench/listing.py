"""Reads the machine code of an AMD kernel: its main loop, and what limits the matrix unit there."""

import dataclasses
import functools
import re
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

OBJDUMP = "llvm-objdump-22"
MATRIX = ("v_mfma_", "v_wmma_")
MULTIPLIES = ("v_mul_lo_", "v_mul_hi_", "v_mad_u64_", "v_mad_i64_", "v_mad_co_")


@dataclasses.dataclass(frozen=True)
class Machine:
    """Assumed rates. A matrix instruction is the deepest 16x16 one for 16-bit types."""

    processors: int  # compute units; on RDNA, workgroup processors
    lanes: int
    matrix_clocks: int
    simds_to_an_lds: int
    wide_read_bytes: int = 128  # a clock, for reads of 8 or 16 bytes a lane. All else moves 128


MACHINES = {
    "gfx942": Machine(processors=304, lanes=64, matrix_clocks=16, simds_to_an_lds=4),
    "gfx950": Machine(processors=256, lanes=64, matrix_clocks=16, simds_to_an_lds=4, wide_read_bytes=256),
    "gfx1100": Machine(processors=48, lanes=32, matrix_clocks=32, simds_to_an_lds=2),
    "gfx1201": Machine(processors=32, lanes=32, matrix_clocks=16, simds_to_an_lds=2),
}


def disassemble(code_object: Path) -> list[str]:
    """Its instructions and labels."""
    listing = subprocess.check_output([OBJDUMP, "-d", "--symbolize-operands", code_object], text=True)
    return [line for line in (line.split("//")[0].strip() for line in listing.splitlines()) if line]


def labels_in(listing: list[str]) -> dict[str, int]:
    return {found[1]: at for at, line in enumerate(listing) if (found := re.search(r"<(\w+)>:$", line))}


def successors(listing: list[str], labels: dict[str, int], at: int) -> list[int]:
    name, _, operands = listing[at].partition(" ")
    jumps = [labels[operands]] if name.startswith(("s_branch", "s_cbranch")) else []
    return jumps if name in ("s_branch", "s_endpgm") else [*jumps, at + 1]


def reachable(starts: Iterable[int], neighbours: Callable[[int], list[int]]) -> set[int]:
    reached: set[int] = set()
    waiting = list(starts)
    while waiting:
        if (at := waiting.pop()) not in reached:
            reached.add(at)
            waiting += neighbours(at)
    return reached


def main_loop(listing: list[str]) -> list[str]:
    """All that lies on any way from a matrix instruction back to it, so both sides of a branch count."""
    labels = labels_in(listing)
    last = max(at for at, line in enumerate(listing) if line.startswith(MATRIX))
    targets = functools.partial(successors, listing, labels)
    sources: dict[int, list[int]] = {at: [] for at in reachable([last], targets)}
    for at in sources:
        for target in targets(at):
            sources[target].append(at)
    loop = reachable(sources[last], sources.__getitem__)
    if not loop:
        raise ValueError("the kernel's last matrix instruction is in no loop")
    return [listing[at] for at in sorted(loop) if at not in labels.values()]


def count(instructions: list[str], *prefixes: str) -> int:
    return sum(line.startswith(prefixes) for line in instructions)


def vector_count(instructions: list[str]) -> int:
    return count(instructions, "v_") - count(instructions, *MATRIX)


def is_direct_load(instruction: str) -> bool:
    return instruction.startswith("buffer_load_") and instruction.endswith(" lds")


def lds_clocks(instruction: str, machine: Machine) -> float:
    if is_direct_load(instruction):
        return 16 * machine.lanes / 128
    if not instruction.startswith("ds_"):
        return 0
    name = instruction.split()[0]
    bits = int(re.findall(r"_[biu](\d+)", name)[0])
    is_pair = bool(re.match(r"ds_(read2|write2|load_2addr|store_2addr)", name))
    is_wide = name.startswith(("ds_read", "ds_load")) and bits >= 64 and not is_pair
    return max(bits // 8, 4) * (1 + is_pair) * machine.lanes / (machine.wide_read_bytes if is_wide else 128)


def busy_share(loop: list[str], machine: Machine) -> tuple[float, str]:
    """The most of the time that the matrix unit can be busy, and which unit keeps it to that."""
    products, vector = count(loop, *MATRIX), vector_count(loop)
    matrix = products * machine.matrix_clocks
    # CDNA issues either kind in four clocks. RDNA runs one at a time, and a 32-bit multiply takes four.
    issue = 4 * (vector + products) if machine.lanes == 64 else matrix + vector + 3 * count(loop, *MULTIPLIES)
    lds = machine.simds_to_an_lds * sum(lds_clocks(line, machine) for line in loop)
    clocks = {"matrix": matrix, "vector": issue, "LDS": lds}
    limit = max(clocks, key=lambda unit: clocks[unit])
    return matrix / clocks[limit], limit
