"""The supervisor of the child processes that run jobs, inline tasks and loaded networks.

In a thread, such work would compete with every request for Python's lock, could not be ended, and
would take the server with it if it ran out of memory.

`Child` is the parent's end of the two pipes, and `Parent` is the child's. Each message is a line of
JSON. The parent sends a request, and the child sends any number of events and then a reply, which
bytes may follow. A child starts as `python -m brisknet.server.children MODULE`, which calls that
module's `serve`.
"""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal, NoReturn, TypeAlias

import psutil

from brisknet.errors import BrisknetError
from brisknet.memory import total_bytes
from brisknet.parallel.mpi.session import LAUNCHER_VARIABLES

Message: TypeAlias = dict[str, Any]
"""An event or a reply. Its "kind" says which."""

_SECONDS_BETWEEN_CHECKS = 0.1
_SHARE_OF_MEMORY = 0.8
_NICENESS = 10
_KILLED_ON_WINDOWS = 1, 9, 15, 0xFFFFFFFF, 0xC000013A
"""The statuses from taskkill or Task Manager, Python, PowerShell, and a console that is closed."""


class ChildError(BrisknetError):
    """A child has ended before its reply. `log` is what it wrote to standard error."""

    def __init__(
        self, reason: str, cause: Literal["killed", "crashed", "limit"], log: str = ""
    ) -> None:
        super().__init__(reason)
        self.cause, self.log = cause, log


class Child:
    """A process that runs `module.serve(parent, *arguments)`, and takes one request at a time.

    It starts in the folder `within`, which must hold no upload, lest Python look there for modules.
    """

    def __init__(self, module: str, *arguments: str, within: Path) -> None:
        self._log = tempfile.TemporaryFile(buffering=0, dir=within)  # noqa: SIM115 - see `end`
        self._process = start_module(__name__, module, *arguments, cwd=within, stderr=self._log)
        self._asking = threading.Lock()
        self._working_pid: int | None = None
        """The process that works on the request, which may be a fork of the child."""
        self._is_killed = False
        self._breach: str | None = None

    @property
    def is_alive(self) -> bool:
        return not self._is_killed and self._process.poll() is None

    def ask(
        self,
        request: object,
        most_bytes: int | None,
        most_seconds: float = math.inf,
        on_event: Callable[[Message], object] = lambda event: None,
    ) -> tuple[Message, bytes]:
        """Send a request, and wait for the reply and its bytes.

        Raises `ChildError` if the child dies first, or is killed for passing a limit.
        """
        is_over = threading.Event()
        limits = most_bytes, most_seconds, is_over
        with self._asking:
            (watchdog := threading.Thread(target=self._watch, args=limits, daemon=True)).start()
            try:
                self.tell(request)
                answer = self._read_answer(on_event)
            finally:
                is_over.set()
                watchdog.join()
                self._working_pid = None
            if answer is None:
                raise self._death()
            self._log.truncate(self._log.seek(0))  # a later request's last words must be its own
            return answer

    def tell(self, request: object) -> None:
        """Send a request, and wait for nothing."""
        assert self._process.stdin
        with suppress(OSError):  # it has died, which whoever reads from it will find
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def kill(self) -> None:
        """Kill the child, from any thread. A fork that works for it goes first: no zombie stays."""
        self._is_killed = True
        if pid := self._working_pid:
            with suppress(psutil.Error):
                psutil.Process(pid).kill()
            return
        if sys.platform == "linux" and self._process.returncode is None:  # or its number is free
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()

    def end(self) -> None:
        """Kill the child, wait until it has gone, and close its files. It may be repeated."""
        self.kill()
        with self._asking, suppress(OSError), closing(self._log), self._process:
            pass

    def _read_answer(self, on_event: Callable[[Message], object]) -> tuple[Message, bytes] | None:
        """Pass on events up to the reply. Give None if the pipe closes first."""
        pipe = self._process.stdout
        assert pipe
        while (line := pipe.readline()).endswith(b"\n"):
            message = json.loads(line, parse_constant=lambda not_finite: None)
            if message["kind"] == "reply":
                content = pipe.read(message["size"])
                return (message, content) if len(content) == message["size"] else None
            if message["kind"] == "process":
                self._working_pid = message["pid"]
            else:
                on_event(message)
        return None

    def _watch(self, most_bytes: int | None, most_seconds: float, is_over: threading.Event) -> None:
        deadline = time.monotonic() + most_seconds
        while not (self._breach or is_over.wait(_SECONDS_BETWEEN_CHECKS)):
            if time.monotonic() > deadline:
                self._breach = f"it took more than the limit of {most_seconds:g} seconds"
            elif pid := self._working_pid:
                self._breach = memory_breach(private_bytes(pid), most_bytes)
        if self._breach:
            self.kill()

    def _death(self) -> ChildError:
        status = self._process.wait()
        if self._breach:
            return ChildError(self._breach, "limit")
        self._log.seek(0)
        return explain_death(status, self._log.read().decode(errors="replace"))


def start_module(module: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """Run a module in a process with pipes to and from it, out of the reach of Ctrl-C.

    It gets no session of its own, since Linux gives each an equal share, however nice it is.
    """
    command = [sys.executable, "-P", "-m", module, *arguments]
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        options["process_group"] = 0
    # A worker that srun or mpiexec has started may be one of many, but its job is not.
    env = {name: each for name, each in os.environ.items() if name not in LAUNCHER_VARIABLES}
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, **options
    )


def explain_death(status: int, log: str) -> ChildError:
    """Tell a process that was killed from one that crashed, by its status and its last words."""
    if sys.platform == "win32":  # which has no signals: whoever kills it chooses the status
        was_killed = status in _KILLED_ON_WINDOWS and "Traceback" not in log
        cause = f"the status {status:#x}" if status > 255 else f"the status {status}"
    else:
        was_killed = -status in (signal.SIGKILL, signal.SIGTERM)
        is_signal = -status in set(signal.Signals)
        cause = signal.Signals(-status).name if is_signal else f"the status {status}"
    if was_killed:
        reason = "its process was killed, as happens when a machine runs out of memory"
        return ChildError(reason, "killed")
    reason = ": ".join([f"its process crashed with {cause}", *log.splitlines()[-1:]])
    return ChildError(reason, "crashed", log)


def private_bytes(pid: int) -> int:
    """Measure a process's memory, less mapped files, whose pages the system can take back."""
    with suppress(psutil.Error):
        memory = psutil.Process(pid).memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))
    return 0


def memory_breach(used_bytes: int, most_bytes: int | None) -> str | None:
    """Give the reason to end work that uses so much memory, or None if it is within the limit."""
    if used_bytes > (most := most_bytes or int(_SHARE_OF_MEMORY * total_bytes())):
        return f"it ran out of memory: the server's --max-memory allows {most / 1e6:,.0f} MB"
    return None


class Parent:
    """The pipes to a child's parent, moved off the standard streams.

    No library can then print into a message. And on Windows, one such as SciPy's could not load
    while a thread waited on standard input.
    """

    def __init__(self) -> None:
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)

    def requests(self) -> Iterator[Any]:
        """Give the requests until the parent has gone. This starts no thread, so forks are safe."""
        return (json.loads(line) for line in self._input if line.endswith(b"\n"))

    def listen(self) -> "SimpleQueue[Any]":
        """Queue the requests from a thread, which ends this process as soon as the parent has gone.

        No work may outlast the parent, since another server may take over its folder.
        """
        queue: SimpleQueue[Any] = SimpleQueue()

        def relay() -> None:
            for request in self.requests():
                queue.put(request)
            os._exit(1)

        threading.Thread(target=relay, daemon=True).start()
        return queue

    def begin(self) -> None:
        """Say that this is the process to watch, and to kill, until the next reply."""
        self.tell("process", pid=os.getpid())

    def tell(self, kind: str, content: bytes = b"", **facts: Any) -> None:
        """Send an event."""
        self._output.writelines([json.dumps({"kind": kind, **facts}).encode() + b"\n", content])
        self._output.flush()

    def reply(self, content: bytes = b"", **facts: Any) -> None:
        """Send the message that ends a request."""
        self.tell("reply", content, size=len(content), **facts)


def _be_a_child(module: str, *arguments: str) -> NoReturn:
    status = 1
    try:
        # Give way to the server for the cores, and to everything when memory must be freed.
        with suppress(AttributeError, OSError):  # each is only on some systems
            os.nice(_NICENESS)
            Path("/proc/self/oom_score_adj").write_text("1000")
        parent = Parent()
        import_module(module).serve(parent, *arguments)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # an ordinary exit would wait for other threads, or for their locks


if __name__ == "__main__":
    _be_a_child(*sys.argv[1:])
