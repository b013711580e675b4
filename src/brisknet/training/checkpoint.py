"""Checkpoints, from which an unfinished fit goes on and ends with the bits of an unbroken one.

A fit is a fixed function of its data and settings. So a resumed one simply starts again, and takes
from the checkpoint's snapshots whatever they hold: a cascade's units, an ensemble's members, the
latest epoch.
"""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from brisknet.errors import BrisknetError, DivergenceError
from brisknet.files import remove_drafts
from brisknet.formats.sealed import Format, prefixed, under
from brisknet.model.network import Arrays

_FORMAT = Format("brisknet checkpoint", "checkpoint", version=2)
_LEAST_SECONDS_APART = 0.5
_TRAINING_PER_SAVING = 20


class Snapshot(NamedTuple):
    """The saved state of one piece of work, like a state dict in PyTorch."""

    facts: Any
    """Plain values, for JSON."""
    arrays: Arrays


Memoiser: TypeAlias = Callable[[Callable[[], Snapshot]], Snapshot]
ShareOf: TypeAlias = Callable[[str, Any], Any]


class Checkpoint:
    """Holds snapshots by key. This base class keeps none, and serves a fit that has no file."""

    def recall(self, key: str) -> Snapshot | None:
        return None

    def recall_share(self, key: str, share_of: ShareOf) -> Snapshot | None:
        """Recall a snapshot, with only the part of each array that this process holds."""
        if (snapshot := self.recall(key)) is None:
            return None
        return Snapshot(
            snapshot.facts, {name: share_of(name, each) for name, each in snapshot.arrays.items()}
        )

    def keep(self, key: str, snapshot: Snapshot) -> None:
        """Keep the result of some finished work."""

    def offer(self, key: str, make: Callable[[], Snapshot]) -> None:
        """Save work in progress. `make` is only called if it is time to save."""

    def forget(self, key: str) -> None:
        pass

    def is_due(self) -> bool:
        """Tell whether it is time to save."""
        return False

    def remove(self) -> None:
        pass

    @contextmanager
    def until_refused(self) -> Iterator[None]:
        """Remove the checkpoint if the fit within fails and resuming it would be of no use.

        A fit that diverges would do so again. One that lacks a cluster or memory may not.
        """
        try:
            yield
        except BrisknetError as error:
            if isinstance(error, DivergenceError) or not self.holds_weights():
                self.remove()
            raise

    def holds_weights(self) -> bool:
        return False

    def memoiser(self, name: str) -> Memoiser:
        """Give a function that runs each piece of work only if no snapshot has its result.

        The pieces must come in a fixed order, since they are known by their numbers.
        """
        keys = (f"{name}{number}" for number in count())

        def once(work: Callable[[], Snapshot]) -> Snapshot:
            if (snapshot := self.recall(key := next(keys))) is None:
                self.keep(key, snapshot := work())
            return snapshot

        return once


NO_CHECKPOINT = Checkpoint()


class SharedCheckpoint(Checkpoint):
    """One driver's part of a checkpoint that others, on other threads, write too.

    Its keys begin with its name. In version 1 the one unfinished fit had plain keys, so the `first`
    that is unfinished also takes those. If it `has_company`, another fit may be the one to save, so
    it leaves a recent snapshot for that.
    """

    def __init__(
        self, whole: Checkpoint, name: str, lock: threading.Lock, first: bool, has_company: bool
    ) -> None:
        self._whole, self._name, self._lock = whole, name, lock
        self._has_company, self._stale = has_company and whole is not NO_CHECKPOINT, 0.0
        self._prefixes = [f"{name} ", *[""] * first]

    def recall_share(self, key: str, share_of: ShareOf) -> Snapshot | None:
        with self._lock:
            found = (self._whole.recall_share(each + key, share_of) for each in self._prefixes)
            return next(filter(None, found), None)

    def offer(self, key: str, make: Callable[[], Snapshot]) -> None:
        with self._lock:
            if self._has_company and time.monotonic() >= self._stale:
                self._whole.keep(self._prefixes[0] + key, make())
                self._stale = time.monotonic() + _LEAST_SECONDS_APART / 2
            else:
                self._whole.offer(self._prefixes[0] + key, make)

    def forget(self, key: str) -> None:
        with self._lock:
            for prefix in self._prefixes:
                self._whole.forget(prefix + key)

    def finish(self, result: Snapshot) -> None:
        """Keep the fit's result under its name."""
        with self._lock:
            self._whole.keep(self._name, result)


class CheckpointFile(Checkpoint):
    """A checkpoint in one file. It saves for a twentieth of the time, twice a second at most."""

    def __init__(self, path: Path, snapshots: dict[str, Snapshot] | None = None) -> None:
        self.path, self._snapshots, self._due = path, snapshots or {}, 0.0

    @classmethod
    def open(cls, path: Path) -> "CheckpointFile":
        def assemble(facts: dict[str, Any], tensors: Arrays) -> dict[str, Snapshot]:
            return {key: Snapshot(each, under(f"{key}/", tensors)) for key, each in facts.items()}

        return cls(path, _FORMAT.read(path, assemble))

    def recall(self, key: str) -> Snapshot | None:
        if (snapshot := self._snapshots.get(key)) is None:
            return None
        return Snapshot(
            snapshot.facts, {name: np.asarray(each) for name, each in snapshot.arrays.items()}
        )

    def keep(self, key: str, snapshot: Snapshot) -> None:
        self._snapshots[key] = snapshot
        self.offer(key, lambda: snapshot)

    def offer(self, key: str, make: Callable[[], Snapshot]) -> None:
        if not self.is_due():
            return
        started = time.monotonic()
        self._snapshots[key] = make()
        self._save()
        now = time.monotonic()
        self._due = now + max(_LEAST_SECONDS_APART, _TRAINING_PER_SAVING * (now - started))

    def forget(self, key: str) -> None:
        self._snapshots.pop(key, None)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def remove(self) -> None:
        with suppress(PermissionError):  # Windows keeps it while a server's worker reads it
            self.path.unlink(missing_ok=True)
        remove_drafts(self.path)

    def holds_weights(self) -> bool:
        return any(snapshot.arrays for snapshot in self._snapshots.values())

    def _save(self) -> None:
        tensors: Arrays = {}
        for key, snapshot in self._snapshots.items():
            tensors |= prefixed(f"{key}/", snapshot.arrays)
        facts = {key: snapshot.facts for key, snapshot in self._snapshots.items()}
        _FORMAT.write(self.path, json.dumps(facts), tensors)
