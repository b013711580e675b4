"""How much the server takes on."""

import errno
import shutil
from dataclasses import dataclass
from pathlib import Path

from brisknet.errors import BrisknetError

MOST_JSON_BYTES = 1_000_000
MOST_PART_BYTES = 512_000_000
"""For the weights or the data of a loaded network, which are held in memory."""
MOST_ARCHIVE_FILES = 2_000_000
NETWORKS_IN_MEMORY = 4
MOST_TRAINING_SECONDS = 30
"""In one call on a loaded network, which still finishes the epoch that it is in."""
MOST_CALL_SECONDS = 600
"""For an inline task, or any call on a loaded network."""
_KEPT_FREE = 16_000_000
"""Bytes of the disk, so that nothing new takes the room that the database needs."""


class RefusalError(BrisknetError):
    """A refusal with its own status for HTTP. Any other mistake of a user's has 422."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Limits:
    """The limits that a server's flags set."""

    upload_bytes: int = 2_000_000_000
    weights: int = 100_000_000
    queued_jobs: int = 1000
    job_bytes: int | None = None
    """A job's memory. By default it is most of what its machine has."""
    networks: int = 100
    network_bytes: int = MOST_PART_BYTES

    def part_bytes(self) -> int:
        """Give the limit for a loaded network's data, and for arrays on their way in or out."""
        return min(self.upload_bytes, self.network_bytes)


def require_few_weights(count: int, most: int) -> None:
    if count > most:
        raise RefusalError(
            422, f"the model would have {count:,} weights or more, and the limit here is {most:,}"
        )


def require_room(folder: Path, size: int = 0) -> None:
    """Refuse to write `size` bytes if the disk would then be nearly full."""
    if size + _KEPT_FREE > shutil.disk_usage(folder).free:
        raise OSError(errno.ENOSPC, "the disk is full. Delete files or jobs there.")
