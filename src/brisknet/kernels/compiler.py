"""The JIT: it compiles a builder's IR and loads it. This is the only module that drives LLVM."""

import hashlib
import os
import struct
import threading
from collections.abc import Callable, Mapping
from functools import cache, wraps
from typing import Any, Concatenate, ParamSpec

import llvmlite.binding as llvm

from brisknet.kernels import cache as object_cache
from brisknet.kernels import index
from brisknet.kernels.builder import Builder
from brisknet.kernels.cpus import Cpu, host
from brisknet.kernels.values import DOUBLE

Variant = ParamSpec("Variant")

_SYMBOL_MARK = "KERNEL"
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in mid-compilation
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Kernel:
    """A loaded kernel. It checks nothing: whoever binds arguments answers for their bounds."""

    def __init__(self, address: int, arguments: Mapping[str, str]) -> None:
        """`arguments` has the `struct` code of each word, by its name."""
        self.address, self._names, kinds = address, list(arguments), "".join(arguments.values())
        self._words = struct.Struct(f"={kinds}")
        self._head = struct.pack("=qq", address, len(kinds))

    def words(self, arguments: Mapping[str, float]) -> bytes:
        """Pack the words that the kernel's first parameter points at, leaving out unused ones."""
        return self._words.pack(*[arguments[name] for name in self._names])

    def bind(self, arguments: Mapping[str, float]) -> bytes:
        """Encode a call as the native loop reads it: the kernel, a count of words, the words."""
        return self._head + self.words(arguments)


def kernel(
    emit: Callable[Concatenate[Builder, Variant], None],
) -> Callable[Concatenate[Cpu, Variant], Kernel]:
    """Turn a function that emits a kernel into one that gives it, compiled on first use."""

    @cache
    @wraps(emit)
    def compiled(cpu: Cpu, /, *variant: Any, **named: Any) -> Kernel:
        key = index.key_of(emit, cpu, variant, named)
        if (entry := index.read(key)) and (address := _address_of(entry.symbol)):
            return Kernel(address, entry.arguments)
        code = Builder(cpu)
        emit(code, *variant, **named)
        arguments = {name: "d" if it.type == DOUBLE else "q" for name, it in code.arguments.items()}
        index.write(key, index.Entry(_symbol_of(emit.__name__, code), arguments))
        return Kernel(_load(emit.__name__, code), arguments)

    return compiled  # type: ignore[return-value]


def object_code(cpu: Cpu, source: str) -> bytes:
    return bytes(_machine(cpu).emit_object(_optimised(cpu, source)))


def assembly(cpu: Cpu, source: str) -> str:
    return str(_machine(cpu).emit_assembly(_optimised(cpu, source)))


def _load(name: str, code: Builder) -> int:
    """Compile a kernel or take it from the cache, and return its address."""
    symbol = _symbol_of(name, code)
    with _lock:
        if address := _address_of(symbol):
            return address
        compiled = object_code(code.cpu, code.source(symbol))
        object_cache.write(symbol, compiled)
        return _linked(symbol, compiled)


def _symbol_of(name: str, code: Builder) -> str:
    """Name a kernel by a hash of its IR, so that no change to the generator can meet stale code."""
    source, cpu = code.source(_SYMBOL_MARK), code.cpu
    identity = f"{llvm.llvm_version_info} {cpu.triple} {cpu.name} {cpu.features} {source}"
    return f"{name}_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"


def _address_of(symbol: str) -> int:
    """Find a kernel that is loaded or in the cache, or else return zero."""
    with _lock:
        if address := int(_engine().get_function_address(symbol)):
            return address
        compiled = object_cache.read(symbol)
        return _linked(symbol, compiled) if compiled else 0


def _linked(symbol: str, compiled: bytes) -> int:
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(compiled))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


def _optimised(cpu: Cpu, source: str) -> Any:
    """Run a few cheap passes, which is all that kernels need: they come vectorised and unrolled."""
    machine = _machine(cpu)
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = cpu.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
    return module


def _new_machine(cpu: Cpu) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(cpu.triple)
    return target.create_target_machine(cpu.instruction_set, cpu.features, opt=2, jit=True)


_machine = cache(_new_machine)


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host()))
