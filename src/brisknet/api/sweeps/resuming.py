"""The record that `sweep` keeps beside its table, and whether it fits this sweep."""

import hashlib
import json
import secrets
from dataclasses import asdict
from pathlib import Path
from typing import Any

from brisknet.api.checkpoints import announce_resuming, checkpoints_like, path_for_a_new_run
from brisknet.api.sweeps.record import Record
from brisknet.api.sweeps.search import Planned, Search
from brisknet.api.sweeps.space import Choices, value_text
from brisknet.api.sweeps.trials import Material
from brisknet.config.declaring import dashed
from brisknet.config.settings import AnySettings
from brisknet.data.fingerprint import are_alike
from brisknet.errors import ModelFileError
from brisknet.formats import stored_settings

_SEED = "--seed"
_SHORT_SEEDS = 100_000


class Unfinished:
    """The records of unfinished sweeps that have the same table as this one.

    As with `train`, the same sweep goes on with or without --resume, and another's record stays.
    """

    def __init__(self, first: Path, search: Search, resume: bool) -> None:
        self._first, self._search, self._resume = first, search, resume
        self._records: list[Record] = []
        self._others: dict[Path, str] = {}
        for path in checkpoints_like(first):
            try:
                self._records.append(Record.open(path))
            except ModelFileError as error:
                self._others[path] = str(error).rstrip(".")

    def seed(self) -> int:
        """Give the sweep's seed. One that was given none keeps the one that it drew."""
        drawn = (int(each.description[_SEED]) for each in self._alike_first())
        return int(self._search.fixed.get("seed", next(drawn, secrets.randbelow(_SHORT_SEEDS))))

    def record_for(self, description: dict[str, Any]) -> Record:
        for record in self._records:
            if not (change := _change(record.description, description)):
                progress = f", which holds {len(record.outcomes)} finished trial(s)"
                announce_resuming(record.path, self._resume, progress)
                return record
            if self._resume or record.outcomes or record.checkpoint().holds_weights():
                self._others[record.path] = f"{record.path} is of a sweep with {change}"
            else:
                record.remove()
        record = Record(path_for_a_new_run(self._first, self._others, self._resume), description)
        record.save()
        return record

    def _alike_first(self) -> list[Record]:
        """The records with the same options. --resume also takes others, to say what differs."""

        def is_alike(record: Record) -> bool:
            own = {name: each for name, each in record.description.items() if name[0] == "-"}
            return own == _options(self._search, int(own[_SEED]))

        return list(filter(is_alike, self._records)) or self._records * self._resume


def describe(search: Search, seed: int, plan: list[Planned], material: Material) -> dict[str, Any]:
    """Options come first, since a difference in one of them is the easiest to mend."""
    readers = [each.reader for each in plan if not isinstance(each.reader, str)]
    chosen = json.dumps([_chosen(each.settings) for each in readers], sort_keys=True)
    rest = {"data": material.fingerprint(), "settings": hashlib.sha256(chosen.encode()).hexdigest()}
    return _options(search, seed) | rest


def _options(search: Search, seed: int) -> dict[str, Any]:
    options = search.fixed | {"seed": seed, "random": search.draws, "hold_out": search.hold_out}
    description = {
        f"--{dashed(name)}": value_text(each) for name, each in options.items() if each is not None
    }
    varied = []
    for name, axis in search.axes.items():
        mark = "/" if isinstance(axis, Choices) else ".."
        varied.append(f"{dashed(name)}={mark.join(map(value_text, axis.landmarks))}")
    return description | {"--vary": " ".join(varied)}


def _chosen(settings: AnySettings) -> dict[str, Any]:
    """Defaults are left out, so that a later brisknet may add settings."""
    own, usual = (stored_settings.to_plain(asdict(each)) for each in (settings, type(settings)()))
    return {name: each for name, each in own.items() if each != usual[name]}


def _change(earlier: dict[str, Any], description: dict[str, Any]) -> str | None:
    for name in description | earlier:
        then, now = earlier.get(name), description.get(name)
        if then == now or (name == "data" and then and now and are_alike(then, now)):
            continue
        if name[0] != "-":
            return f"other {name}"
        return f"{name} {then or 'left out'}, not {now or 'left out'}"
    return None
