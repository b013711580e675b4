"""What a model file holds of a forecaster besides its networks, and the checks on that."""

from dataclasses import replace
from typing import Any

import numpy as np

from brisknet.data.decoding import Regression
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.forecasts.panel import Panel
from brisknet.data.timing.steps import DAY, Step
from brisknet.data.timing.timetable import Timetable
from brisknet.formats import stored_keys
from brisknet.formats.sealed import under
from brisknet.model.bands import LEVELS, Calibration
from brisknet.model.model import Model
from brisknet.model.network import Arrays

_PREFIX, _SOURCE = "histories/", "the model's series"
_TYPES = {"lengths": np.int64, "extents": np.int64, "origins": np.float64, "changes": np.float64}


def taken_apart(model: Model) -> tuple[dict[str, Any], Arrays]:
    """Give a forecaster's further keys and tensors. Any other model has none."""
    if not model.histories:
        return {}, {}
    panel = model.histories.without_identifiers()
    series = {"timetable": panel.timetable, "keys": panel.keys.tolist(), "labels": panel.labels}
    tensors = {_PREFIX + name: getattr(panel, name) for name in (*_TYPES, "values")}
    return {"calibration": model.calibration, "histories": series}, tensors


def put_together(model: Model, description: dict[str, Any], tensors: Arrays) -> Model:
    """Give a forecaster its calibration and its series, or raise `ValueError` if it is unsound."""
    if not isinstance(encoding := model.encoding, PanelEncoding):
        return model
    calibration = stored_keys.from_json(description["calibration"])
    timetable, keys, labels = (
        stored_keys.from_json(description["histories"][key])
        for key in ("timetable", "keys", "labels")
    )
    arrays: dict[str, Any] = under(_PREFIX, tensors)
    starts = arrays["extents"].cumsum() - arrays["extents"]
    panel = Panel(
        *(_SOURCE, encoding.timing, timetable, encoding.variables),
        **arrays,
        keys=np.array(keys, object),
        labels=labels,
        starts=starts,
    )
    for is_sound, what in (
        (_is_sound_encoding(encoding, model), "its variables, lags and seasons"),
        (_is_sound_calibration(calibration, encoding.horizon), "the widths of its intervals"),
        (_is_sound_panel(panel), "its series"),
    ):
        if not is_sound:
            raise ValueError(f"{what} do not fit together")
    return replace(model, calibration=calibration, histories=panel)


def _is_sound_encoding(encoding: PanelEncoding, model: Model) -> bool:
    roles, first = [each.role for each in encoding.variables], model.members[0].topology
    return (
        roles[:1] == ["target"] == [each for each in roles if each == "target"]
        and len(set(encoding.names)) == len(roles)
        and min(encoding.lags, encoding.horizon, encoding.variation) > 0
        and all(each > 0 and encoding.lags % each == 0 for each in encoding.seasons)
        and all(each.scale > 0 for each in encoding.variables)
        and all(
            it.period > 0 and len(it.effects) and np.isfinite(it.effects).all()
            for it in encoding.cycles
        )
        and _is_sound_step(encoding.timing.step or Step(1))
        and isinstance(model.decoding, Regression)
        and model.decoding.width == 3 * encoding.horizon
        and all(each.topology == first for each in model.members)
    )


def _is_sound_step(step: Step) -> bool:
    return step.size > 0 and (not (step.weekdays or step.slots) or 1 <= step.size <= DAY)


def _is_sound_calibration(calibration: Any, horizon: int) -> bool:
    if not isinstance(calibration, Calibration):
        return False
    factors = np.append(calibration.by_step, calibration.by_level)
    is_whole = (len(calibration.by_step), len(calibration.by_level)) == (horizon, len(LEVELS))
    return is_whole and bool((np.isfinite(factors) & (factors >= 0)).all())


def _is_sound_panel(panel: Panel) -> bool:
    count, own = len(panel.keys), {name: getattr(panel, name) for name in _TYPES}
    return bool(
        count
        and isinstance(panel.timetable, Timetable)
        and _is_sound_step(panel.timetable.step)
        and all(isinstance(each, str) for each in panel.keys)
        and [each.shape for each in panel.labels] in ([], [(count,)] * len(panel.timing.group))
        and all((each.shape, each.dtype) == ((count,), _TYPES[name]) for name, each in own.items())
        and ((panel.lengths > 0) & (panel.lengths <= panel.extents)).all()
        and panel.extents.max() <= len(panel.values)
        and panel.values.shape == (panel.extents.sum(), len(panel.variables))
        and panel.values.dtype == np.float64
        and np.isfinite(panel.origins).all()
    )
