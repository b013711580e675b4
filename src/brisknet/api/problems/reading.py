"""From a request's data and options to what a network is to learn."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from brisknet.api.inputs.examples import Examples, RowExamples
from brisknet.api.inputs.images import classes_among, gathered
from brisknet.api.inputs.sources import DataFile
from brisknet.api.problems.explaining import explain_images
from brisknet.api.problems.sequences import Windowing, forecast_problem
from brisknet.api.problems.tables import TableReader, TrainingProblem
from brisknet.api.problems.weighting import class_weight_from, with_class_weight
from brisknet.config import models
from brisknet.config.choices import SignalArchitecture, TabularLoss
from brisknet.config.declaring import dashed
from brisknet.config.models import FORECAST_OPTIONS, WINDOW_OPTIONS, Shape
from brisknet.config.requests import LearningRequest, SweepRequest, TrainRequest
from brisknet.config.settings import AnySettings, alone, check
from brisknet.data.cells import Dialect
from brisknet.data.contents import scores_on_validation
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression
from brisknet.data.encoding import Pixels
from brisknet.data.folders import is_pattern
from brisknet.data.images.pixels import Size
from brisknet.data.sequences.defaults import window_for
from brisknet.data.sequences.framing import Framing
from brisknet.data.sequences.series_tables import ForecastSpec
from brisknet.data.table import Table
from brisknet.errors import BrisknetError
from brisknet.events import inform, remark
from brisknet.training.families import family_of
from brisknet.training.job import TrainingJob
from brisknet.training.perceptron import classes_for
from brisknet.training.targets import without_wild_targets

_OF_LOSSES = {
    "quantile": "quantile",
    "tweedie_power": "tweedie",
    "huber_delta": "huber",
    "focal_gamma": "focal",
}
_OF_THE_SCHEDULE = {"epochs", "batch_size", "solver", "schedule"}


@dataclass(frozen=True, kw_only=True)
class ProblemReader(TableReader):
    """Reads a table, images or sequences as a `TrainingProblem`, for one model's settings."""

    class_weight: list[str]
    image_size: Size | None = None
    windowing: Windowing | None = None
    forecast: ForecastSpec | None = None
    rate_is_for_classes: bool = False

    def reads_like(self, other: "ProblemReader") -> bool:
        """Tell whether both give the same job, so that one reading can serve for both."""
        outputs = {getattr(each.settings, "output_activation", None) for each in (self, other)}
        same_family = self.settings.family == other.settings.family
        return same_family and len(outputs) == 1 and replace(self, settings=other.settings) == other

    def read(self, part: Table | None = None) -> TrainingProblem:
        """Read the data, or understand only a `part` of its table."""
        check(self.settings)
        settings, job, examples, _ = self.problem_of(lambda: part) if part else self._unweighted()
        if len((sound := without_wild_targets(job)).data) < len(job.data):
            examples = examples.only(sound.data.samples)
        job = sound
        if self.rate_is_for_classes and isinstance(job.decoding, Regression):
            settings = alone(settings, learning_rate_init=models.RATE_FOR_QUANTITIES)
        class_weight = class_weight_from(self.class_weight, job.decoding)
        job = with_class_weight(job, class_weight)
        return TrainingProblem(settings, job, examples, class_weight)

    def _unweighted(self) -> TrainingProblem:
        if self.forecast or self.windowing:
            self.refuse(["sample_weight"], "a window is made of several rows")
        if self.forecast:
            return forecast_problem(self, self.forecast)
        if self.windowing:
            return self.windowing.problem(self)
        if not family_of(self.settings).is_convolutional:
            return self.table_problem()
        self.refuse(
            (
                "target",
                "task regression",
                "drop",
                "categorical",
                "numeric",
                "group",
                "sample_weight",
            ),
            "a convolutional network sorts images into classes. "
            "Those come with the images, or from --labels.",
        )
        return TrainingProblem(
            self.settings, *_image_job(self.data, self.settings, self.image_size)
        )


@dataclass(frozen=True)
class RequestInputs:
    """A request's files, and what they imply for its model."""

    request: LearningRequest

    @cached_property
    def data(self) -> DataFile:
        request = self.request
        return DataFile.of(request.data, Dialect.of(request), request.labels, "training")

    @cached_property
    def test(self) -> DataFile | None:
        request = self.request
        if request.test is None:
            holds_out = isinstance(request, TrainRequest | SweepRequest) and request.hold_out
            own = None if holds_out else self.data.test_part(request.test_labels)
            if request.test_labels and not own:
                raise BrisknetError(
                    "--test-labels gives the answers to the rows of --test, so it needs that"
                )
            # A sweep chooses by its scores, which would flatter its best on the test part.
            chooses = isinstance(request, SweepRequest) and not request.test_labels
            if own and chooses and not scores_on_validation(own.path, request.labels):
                inform(f"{own.path}: its test part is not used, so that it can judge the best.")
                return None
            return own
        dialect = Dialect.of(request.for_test_file())
        test = DataFile.of(request.test, dialect, request.test_labels, "test")
        # Files that are labelled by a table must not be scored by the classes in their names.
        by_names = (test.path.is_dir() or is_pattern(test.path)) and self._holds_sequences
        return replace(test, labels=request.labels) if by_names and not test.labels else test

    @property
    def name(self) -> str:
        """The stem of the files that a command writes, unless the user names them."""
        path = self.data.path
        if is_pattern(path):
            return next(each for each in path.resolve().parents if each.is_dir()).name
        return path.resolve().name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem

    def model_options(
        self, varied: Collection[str] = (), suits_mlp: bool = False
    ) -> dict[str, Any]:
        """Give the model's options, with the model that they imply unless it is `varied`."""
        given, plan = dict(self.request.model_options), self.request.parallel
        if plan == "ensemble":  # the count is then the plan's, whatever the model
            given.pop("members", None)
        solver = given.get("solver", "sgd" if given.get("schedule") == "newbob" else None)
        if "momentum" in {*given, *varied} and "solver" not in varied and solver != "sgd":
            remark("--momentum has no effect without --solver sgd.")
        for name, loss in _OF_LOSSES.items():
            if name in {*given, *varied} and "loss" not in {*given, *varied}:
                raise BrisknetError(f"--{dashed(name)} is for --loss {loss}, so give that too")
        if "model" in (names := [*given, *varied]):
            return given
        if asks_for_a_forecaster(self.request) and "lags" not in varied:
            return {"model": "forecaster", **given}
        if (shape := self._shape(names)) != "windows":
            self.data.require()  # a slip in the path must not read as the wrong kind of model
        of_images = shape == "rows" and self.data.holds_images
        suits_mlp = suits_mlp or shape != "rows" or plan not in (None, "trials", "ensemble")
        suits_mlp |= given.get("loss") not in (None, *get_args(TabularLoss))
        return {"model": models.implied_model(names, of_images, suits_mlp), **given}

    def reader(self, model_options: Mapping[str, Any]) -> ProblemReader:
        """Give the reader for a model with these options."""
        request, shape = self.request, self._shape(model_options)
        if shape == "rows" and model_options["model"] in get_args(SignalArchitecture):
            shape = "windows"
        if model_options["model"] == "forecaster":
            raise BrisknetError("Only train takes a forecaster. To compare settings, use backtest.")
        if request.known:
            raise BrisknetError(f"--known is for --model forecaster, not {model_options['model']}")
        if shape != "rows" and not models.has_option(model := model_options["model"], "window"):
            models.require_owner(model_options, [model])
            raise BrisknetError(f"{self.data.path} is read as sequences, and {model} takes images")
        if shape == "rows" and request.time and not getattr(request, "cv", None):
            raise BrisknetError(
                "--time orders the rows for --horizon, --lags, --window or --cv, so it needs one"
            )
        settings = models.settings_for(models.with_defaults(model_options, shape))
        size = model_options.get("image_size")
        return ProblemReader(
            *(self.data, replace(settings, **self._spreading()), request.target, request.task),
            *(model_options.get("loss"), request.drop, request.categorical, request.numeric),
            *(request.group, request.sample_weight),
            class_weight=request.class_weight,
            image_size=None if size is None else _image_size(size),
            windowing=self._windowing(model_options) if shape == "windows" else None,
            forecast=_forecast_spec(model_options, request.time) if shape == "forecast" else None,
            rate_is_for_classes=models.takes_qnstrn_rate(model_options),
        )

    def _spreading(self) -> dict[str, Any]:
        request = self.request
        if request.trials and request.parallel != "trials":
            raise BrisknetError("--trials belongs with --parallel trials")
        members = request.model_options.get("members") if request.parallel == "ensemble" else None
        counts = {"n_trials": request.trials, "n_members": members}
        places = {
            "parallel": request.parallel,
            "cluster": request.cluster,
            "device": request.device,
        }
        return {name: each for name, each in (counts | places).items() if each}

    def _shape(self, names: Collection[str]) -> Shape:
        of_windows = any(each in names for each in WINDOW_OPTIONS) or self._holds_sequences
        if not any(each in names for each in FORECAST_OPTIONS):
            return "windows" if of_windows else "rows"
        if of_windows:
            raise BrisknetError("--lags forecasts a table's column, and does not go with windows")
        return "forecast"

    @cached_property
    def _holds_sequences(self) -> bool:
        return bool(self.request.norms) or self.data.holds_sequences()

    def _windowing(self, given: Mapping[str, Any]) -> Windowing:
        window = given.get("window") or self._usual_window
        framing = Framing.checked(window, *map(given.get, ("label_offset", "normalise", "pad")))
        is_paced = given["model"] == "mlp" and not given.keys() & _OF_THE_SCHEDULE
        request, bands = self.request, given.get("bands")
        return Windowing(
            framing, bands, request.norms, self.test, is_paced, request.time, "window" in given
        )

    @cached_property
    def _usual_window(self) -> int | None:
        return window_for(self.data.path) if self.data.holds_sequences() else None


def asks_for_a_forecaster(request: LearningRequest) -> bool:
    given = request.model_options
    if "model" in given:
        return bool(given["model"] == "forecaster")
    return bool(request.known) or "levels" in given or ("horizon" in given and "lags" not in given)


def _forecast_spec(given: Mapping[str, Any], time: list[str]) -> ForecastSpec:
    if "lags" not in given:
        raise BrisknetError(
            "Only a forecaster finds its own lags. For another model, say with --lags how many of "
            "the latest rows a forecast starts from."
        )
    difference = {"yes": True, "no": False}.get(given.get("difference", "auto"))
    return ForecastSpec(given["lags"], given.get("horizon", 1), difference, time)


def _image_size(text: str) -> Size:
    if not (sides := re.fullmatch(r"\s*([1-9]\d{0,4})(?:\s*[xX,]\s*([1-9]\d{0,4}))?\s*", text)):
        raise BrisknetError(
            f"--image-size takes a side such as 32, or height x width such as 48x64, not {text!r}"
        )
    return int(sides[1]), int(sides[2] or sides[1])


def _image_job(
    file: DataFile, settings: AnySettings, size: Size | None
) -> tuple[TrainingJob, Examples]:
    images, source = file.open_images(size), str(file.path)
    assert images.labels is not None
    classes, codes = classes_among(images, str(file.labels or source))
    decoding = classes_for(settings, classes)
    explain_images(ready := gathered(images, file.path), source, decoding)
    encoding = Pixels.of(ready.pixels, images.depth)
    features = encoding.rows(ready.pixels, source)
    data = Dataset.whole(features, decoding.encode(classes)[codes])
    return TrainingJob(encoding, decoding, data), RowExamples(features, images.labels)
