"""Sends the CPU back end's jobs to an ARM processor under qemu, and brings their results back."""

import ctypes
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

from brisknet.backends.cpu import layout, memory, team
from brisknet.backends.cpu.updates import _ONE
from brisknet.kernels import compiler, replay
from brisknet.kernels.cpus import FAMILIES, Cpu

ARM = Cpu(FAMILIES["neon"], "aarch64-unknown-linux-gnu", "cortex-a72", "+neon")
TOOLS = ("aarch64-linux-gnu-gcc", "qemu-aarch64")
_STAND_IN = 0x7A7A << 48
_OBJECTS = {}
"""Code by symbol, in the order of the stand-ins. Kernels are cached, so it outlives an emulator."""


class Emulator:
    """Kernels for ARM get stand-in addresses, and every array that is pointed at is noted."""

    def __init__(self, folder, monkeypatch):
        self._folder, self._arrays, self._built = folder, {}, 0
        self._load_natively, self._address_of = compiler._load, layout.address_of
        monkeypatch.setattr(compiler, "_load", self._load)
        monkeypatch.setattr(team.NativeJob, "run", lambda job: self._run(job))
        monkeypatch.setattr(memory.CpuMemory, "array_word", lambda *each: self._array_word(*each))
        for name, module in list(sys.modules.items()):
            if name.startswith("brisknet.") and hasattr(module, "address_of"):
                monkeypatch.setattr(module, "address_of", self._note)
        self._note(_ONE)
        self._entries = replay.lead(ARM), replay.assist(ARM)
        _OBJECTS.setdefault("sched_yield", b"")

    def share_objects(self, matrices):
        """For kernels that read the array objects themselves, and their shapes and strides."""
        for matrix in matrices:
            self._note(matrix)
            fields = np.ctypeslib.as_array((ctypes.c_int64 * 9).from_address(id(matrix)))
            self._note(fields)
            self._note(np.ctypeslib.as_array((ctypes.c_int64 * 4).from_address(int(fields[4]))))

    def _load(self, name, code):
        if code.cpu != ARM:
            return self._load_natively(name, code)
        symbol = f"{name}_{len(_OBJECTS)}"
        _OBJECTS[symbol] = compiler.object_code(ARM, code.source(symbol))
        return _STAND_IN + len(_OBJECTS) - 1

    def _note(self, array):
        if array.size and array.flags.c_contiguous:
            self._arrays[self._address_of(array), array.nbytes] = array
        return self._address_of(array)

    def _array_word(self, owner, name):
        return self._note(np.frombuffer(owner._array_words[name], np.int64))

    def _run(self, job):
        board = np.zeros(replay.BOARD_WORDS, np.int64)
        names = {"board": self._note(board), "job": self._note(job._words), "thread": 1}
        names["yield"] = _STAND_IN + 2
        image = [entry.words(names).ljust(64, b"\0") for entry in self._entries]
        image += [struct.pack("qq", *place) + ctypes.string_at(*place) for place in self._arrays]
        command = [TOOLS[1], self._program()]
        after = subprocess.run(command, input=b"".join(image), capture_output=True, check=True)
        offset = 0
        for (address, size), array in self._arrays.items():
            if array.dtype.kind == "f":  # the others hold ARM's addresses by now
                ctypes.memmove(address, after.stdout[offset : offset + size], size)
            offset += size

    def _program(self):
        if self._built < len(_OBJECTS):
            ours = [each for each in _OBJECTS if each != "sched_yield"]
            for symbol in ours:
                (self._folder / f"{symbol}.o").write_bytes(_OBJECTS[symbol])
            declared = ", ".join(ours)
            table = ", ".join(f"(Kernel *){each}" for each in _OBJECTS)
            header = f"Kernel {declared};\nstatic Kernel *kernels[] = {{{table}}};\n"
            (self._folder / "kernels.h").write_text(header)
            sources = [Path(__file__).with_name("emulated.c"), *self._folder.glob("*.o")]
            command = [TOOLS[0], "-static", "-pthread", "-I.", *sources, "-o", "job"]
            subprocess.run(command, cwd=self._folder, check=True)
            self._built = len(_OBJECTS)
        return self._folder / "job"
