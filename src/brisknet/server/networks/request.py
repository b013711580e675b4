"""What the server and a network's process say to each other: a line of JSON, then any bytes."""

from typing import Any, NamedTuple

STATE = "state"
"""A network exists once its folder has this file."""
UNLOAD = "unload"
"""The one command that is not answered."""


class Request(NamedTuple):
    command: str
    given: Any = None
    upload: str | None = None
    """A file that holds what is given, in its place."""
    as_json: bool = True
    """Or else arrays are answered as .npz."""
    folder: str = ""
