"""Making gaps of the numbers in a panel that only mark a missing reading, such as -999."""

from dataclasses import replace

import numpy as np

from brisknet.data.forecasts.panel import Panel
from brisknet.data.sequences.gaps import marks_in, remark_on_marks
from brisknet.events import remark


def without_marks(panel: Panel, learns: bool) -> Panel:
    """Find the marks in the histories alone, and blank them in place, beyond the origins too.

    If it `learns`, the variables remember them. Otherwise they are training's, with its marks.
    """
    order, variables = np.argsort(panel.starts), list(panel.variables)
    starts, beyond = panel.starts[order], panel.rows_beyond()
    for column, variable in enumerate(panel.variables):
        if variable.categories or not variable.ends_at_the_origin:
            continue
        values = panel.values[:, column]
        later, values[beyond] = values[beyond], np.nan
        where, marks = marks_in(values, starts, variable.marks, None if learns else variable.source)
        if where.any() and (not column or not learns):
            series = order[starts.searchsorted(row := int(where.argmax()), side="right") - 1]
            place = panel.place_of(series, row + 1 - panel.starts[series] - panel.lengths[series])
            remark(f"{panel.source}: {remark_on_marks(values[where], variable.name, place)}")
        values[where], values[beyond] = np.nan, np.where(np.isin(later, marks), np.nan, later)
        variables[column] = replace(variable, marks=marks) if learns else variable
    return replace(panel, variables=tuple(variables))


def without_known_marks(panel: Panel) -> Panel:
    """Blank training's marks in place, in steps too few to show what is far from the others."""
    for values, variable in zip(panel.values.T, panel.variables):
        values[np.isin(values, variable.marks)] = np.nan
    return panel
