"""Making and saving figures. Matplotlib is an extra, so it is imported only when asked for."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from brisknet.errors import BrisknetError, missing_extra
from brisknet.files import replacing
from brisknet.formats.destinations import PLOT_MARK

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKS: dict[str, dict[str, Any]] = {
    ".png": {"metadata": {"Software": PLOT_MARK}},
    ".svg": {"metadata": {"Creator": PLOT_MARK}},
    ".pdf": {"metadata": {"Creator": PLOT_MARK}},
    ".jpg": {"pil_kwargs": {"comment": PLOT_MARK}},
}
"""For each format, the arguments of `savefig` that let a later command know the plot as ours."""


def require_plotting(path: Path) -> None:
    """Refuse a plot's name of an unknown format, or any plot without Matplotlib."""
    if path.suffix.lower() not in _MARKS:
        raise BrisknetError(f"{path}: a plot's name must end in one of {', '.join(_MARKS)}")
    if not find_spec("matplotlib"):
        raise missing_extra("plotting", "plots")


@contextmanager
def figure_at(path: Path, width: float, height: float) -> Iterator["Figure"]:
    """Give a new figure of so many inches, and save it when the block ends."""
    require_plotting(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # A dollar sign in a user's label is not mathematics.
    style = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    with rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # it is drawn as a box
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        suffix = path.suffix.lower()
        with replacing(path) as draft:
            figure.savefig(draft, format=suffix[1:], dpi=110, **_MARKS[suffix])


def plain_logarithmic(axes: "Axes", which: Literal["x", "y"]) -> None:
    """Make an axis logarithmic, with ordinary numbers as its labels."""
    from matplotlib.ticker import LogLocator, NullFormatter

    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())
