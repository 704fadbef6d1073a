"""Follows the exec mask through the disassembly of a wave32 AMD kernel."""

import re

from listing import count, labels_in, successors

NARROWS = re.compile(r"v_cmpx|s_(and|and_not1|xor|mov)_b32 exec_lo,")
SAVES = re.compile(r"s_\w+_saveexec_b32 (\w+),")
RESTORES = re.compile(r"s_or_b32 exec_lo, exec_lo, (\w+)")


def after(instruction, masks):
    """`masks` has the registers that hold the enclosing regions' masks, or None where that is not known."""
    if restored := RESTORES.match(instruction):
        return masks[: masks.index(restored[1])] if restored[1] in masks else ()
    saved = SAVES.match(instruction)
    register = saved[1] if saved else None
    return (*masks, register) if (saved or NARROWS.match(instruction)) and register not in masks else masks


def under_narrowed_exec(listing):
    """The instructions that some path reaches with lanes off."""
    labels = labels_in(listing)
    seen, paths = set(), [(min(labels.values()), ())]
    while paths:
        at, masks = paths.pop()
        if (at, masks) not in seen:
            seen.add((at, masks))
            paths += [(to, after(listing[at], masks)) for to in successors(listing, labels, at)]
    return [listing[at] for at in sorted({at for at, masks in seen if masks})]


def assert_wmma_has_all_lanes(listing, instance):
    """WMMA reads its operands from every lane, and a lane that is off may not have loaded them."""
    if count(listing, "v_wmma_"):
        assert not count(under_narrowed_exec(listing), "v_wmma_"), instance
