"""BRISKNET_CPU and BRISKNET_CPU_FEATURES correct what LLVM detects of the processor.

Neither can add an instruction that the processor lacks.
"""

import difflib
import os
import re
import subprocess
import sys
from functools import cache

from brisknet.errors import BrisknetError

_ESSENTIAL = {"64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2", "x87", "fp-armv8", "neon"}
"""Every x86-64 or ARM processor has these, and LLVM may abort without them."""
_PRINT_HELP = """
import sys, llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.Target.from_triple(sys.argv[1]).create_target_machine(cpu="help")
"""


def name(triple: str) -> str | None:
    """Return the processor for which the user wants instructions scheduled, if there is one."""
    given = os.environ.get("BRISKNET_CPU", "").strip()
    if given:
        _require_known("BRISKNET_CPU", given, "processor", _known(triple)[0])
    return given or None


def features(triple: str, detected: list[str]) -> list[str]:
    """Return the `detected` features, followed by those that the user has turned off."""
    given = os.environ.get("BRISKNET_CPU_FEATURES", "").replace(",", " ").split()
    for each in given:
        if not each.startswith("-"):
            raise BrisknetError(
                f"BRISKNET_CPU_FEATURES can only turn features off, as in '-avx512f,-avx2', "
                f"and it has {each!r}"
            )
        if each[1:] in _ESSENTIAL:
            raise BrisknetError(f"BRISKNET_CPU_FEATURES has {each!r}, but every kernel needs it")
        _require_known("BRISKNET_CPU_FEATURES", each[1:], "feature", _known(triple)[1])
    return detected + [each for each in given if f"+{each[1:]}" in detected]


def _require_known(variable: str, given: str, kind: str, known: list[str]) -> None:
    if given not in known:
        close = difflib.get_close_matches(given.lower(), known)
        hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
        raise BrisknetError(
            f"{variable} names {given!r}, which LLVM does not know as a {kind} of this "
            f"architecture.{hint}"
        )


@cache
def _known(triple: str) -> tuple[list[str], list[str]]:
    """List LLVM's processors and features, which it only prints on a process's standard error."""
    command = [sys.executable, "-P", "-c", _PRINT_HELP, triple]
    listing = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    processors, _, rest = listing.stderr.partition("Available features")
    if not rest:
        raise BrisknetError(
            "BRISKNET_CPU and BRISKNET_CPU_FEATURES cannot be checked, since LLVM did not list "
            f"its processors: {listing.stderr.strip()}"
        )
    entry = re.compile(r"^ +(\S+) +- ", re.MULTILINE)
    return entry.findall(processors), entry.findall(rest)
