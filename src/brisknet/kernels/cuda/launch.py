"""Fusing independent tasks into one kernel, which gives each of them a range of its blocks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from brisknet.data.dataset import FEATURES, OUTPUTS, SAMPLE_WEIGHTS, TARGETS
from brisknet.errors import BrisknetError
from brisknet.kernels.cuda.builder import Argument, CudaTask
from brisknet.model.step import BATCH_SCALARS

KERNEL_NAME, BLOCK_THREADS = "brisknet", 128
_MOST_ARGUMENTS = 500
"""Each takes up to 8 bytes, and a kernel's may take 4 kB."""

_FIELDS = {
    **dict.fromkeys(("samples", "rows"), ("const unsigned*", np.uint64)),
    **dict.fromkeys((FEATURES, TARGETS, SAMPLE_WEIGHTS, OUTPUTS), ("void*", np.uint64)),
    "step": ("unsigned", np.uint32),
    **dict.fromkeys(BATCH_SCALARS, ("float", np.float32)),
}
BATCH_RECORD = np.dtype([(name, dtype) for name, (_, dtype) in _FIELDS.items()], align=True)
"""All that changes from batch to batch. Samples key the randomness, and rows index the data."""
_MEMBERS = " ".join(f"{kind} {name};" for name, (kind, _) in _FIELDS.items())
_STRUCT = f"""struct Batch {{ {_MEMBERS} }};
static_assert(sizeof(Batch) == {BATCH_RECORD.itemsize}, "the host lays it out alike");
"""


@dataclass(frozen=True)
class Launch:
    """A kernel's source, and the blocks and arguments to launch it with."""

    source: str
    blocks: int
    arguments: list[Argument]
    """The arguments after the first, which is the address of the batch's record."""


def launches(tasks: list[CudaTask]) -> Iterator[Launch]:
    """Fuse the tasks into as few launches as can take their arguments."""
    group: list[CudaTask] = []
    for task in (each for each in tasks if each.threads):
        if len(task.parameters) >= _MOST_ARGUMENTS:
            raise BrisknetError(
                f"a formula reads {len(task.reads)} tensors, which is more than one of the GPU's "
                "kernels can be given. Use the device cpu."
            )
        if group and sum(1 + len(each.parameters) for each in (*group, task)) > _MOST_ARGUMENTS:
            yield _fused(group)
            group = []
        group.append(task)
    if group:
        yield _fused(group)


def _fused(tasks: list[CudaTask]) -> Launch:
    functions: dict[str, str] = {}
    declared, branches, blocks = ["const Batch* __restrict__ record"], [], 0
    arguments: list[Argument] = []
    for number, task in enumerate(tasks):
        function = functions.setdefault(_definition(task), f"task{len(functions)}")
        names = [f"a{number}_{place}" for place in range(len(task.parameters))]
        declared += [f"unsigned end{number}"]
        declared += [f"{kind} {name}" for (kind, _), name in zip(task.parameters, names)]
        first = f"end{number - 1}" if number else "0"
        thread = f"(blockIdx.x - {first}) * {BLOCK_THREADS} + threadIdx.x"
        call = f"{function}({', '.join([thread, '*record', *names])});"
        branches.append(f"if (blockIdx.x < end{number}) {call}")
        blocks += -(-task.threads // BLOCK_THREADS)
        arguments += [np.uint32(blocks), *(value for _, value in task.parameters)]
    lines = [
        _STRUCT,
        *(
            f"static __device__ __forceinline__ void {name}{each}"
            for each, name in functions.items()
        ),
        f'extern "C" __global__ void __launch_bounds__({BLOCK_THREADS})',
        f"{KERNEL_NAME}({', '.join(declared)}) {{",
        "    " + "\n    else ".join(branches),
        "}",
    ]
    return Launch("\n".join(lines), blocks, arguments)


def _definition(task: CudaTask) -> str:
    own = (f"{kind} p{place}" for place, (kind, _) in enumerate(task.parameters))
    heading = ", ".join(["unsigned thread", "const Batch& batch", *own])
    return "\n".join([f"({heading}) {{", *task.lines, "}\n"])
