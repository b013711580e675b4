"""A job's remarks and progress bar, as its command would show them here."""

from contextlib import ExitStack
from typing import Any

from brisknet.events import Bar
from brisknet.terminal import Terminal, tell


class Display(ExitStack):
    def __init__(self, is_wanted: bool) -> None:
        super().__init__()
        self._is_wanted, self._has_started, self._said_queued = is_wanted, False, False
        self._bar: Bar | None = None

    def show(self, job: dict[str, Any], events: list[dict[str, Any]]) -> None:
        if not self._is_wanted:
            return
        for event in events:
            self._tell(job, event)
        if job["state"] == "queued" and not (events or self._said_queued):
            self._said_queued = True
            tell(f"Job {job['id']} waits for a worker.")
        if progress := job["progress"]:
            self._draw(**progress)
        elif self._bar and job["state"] == "finished":
            self._bar.update(self._bar.total)

    def _tell(self, job: dict[str, Any], event: dict[str, Any]) -> None:
        if event["kind"] == "remark":
            tell(event["text"])
        elif event["kind"] == "started":
            verb, self._has_started = "goes on" if self._has_started else "runs", True
            tell(f"Job {job['id']} {verb} on {', '.join(event['workers'])}.")

    def _draw(self, title: str, completed: float, total: float, status: str | None) -> None:
        if not self._bar or self._bar.title != title:
            self.close()
            self._bar = self.enter_context(Terminal().progress(title, total))
        self._bar.total = total
        self._bar.update(completed, status or None)
