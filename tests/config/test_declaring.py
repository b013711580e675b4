"""One declaration gives a setting its check, its flag, its place in HTTP's schema and its docs."""

from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
import typer
from pydantic import ValidationError
from typer.testing import CliRunner

from brisknet import BrisknetError
from brisknet.allowed import whole
from brisknet.cli.flags import takes
from brisknet.config.declaring import Setting, declared_in, documented
from brisknet.config.requests import Request, SweepRequest
from brisknet.server.options import _schema_of


@documented
@dataclass(frozen=True, kw_only=True)
class Novel(Request):
    """A request with a new option."""

    warm_up: Annotated[int | Literal["auto"], Setting("The steps to warm up.", whole(1, 9))] = 3


def test_its_check_follows_from_its_type_and_range():
    rule = declared_in(Novel)["warm_up"].rule
    assert [rule.accepts(each) for each in (9, "auto", 10, 1.5, None)] == [True, True] + [False] * 3
    assert Novel.of({"warm_up": 5}).warm_up == 5 and Novel.of({"warm_up": None}).warm_up == 3
    with pytest.raises(BrisknetError, match="--warm-up must be a whole number from 1 to 9, not 10"):
        Novel.of({"warm_up": 10})


def test_its_flag():
    app = typer.Typer(rich_markup_mode=None)
    app.command()(takes(Novel)(lambda options: print(Novel.of(options).warm_up)))
    assert CliRunner().invoke(app, "--warm-up 7").output == "7\n"
    shown = " ".join(CliRunner().invoke(app, "--help").output.split())
    assert "--warm-up N The steps to warm up. [default: 3]" in shown


def test_its_schema_and_its_docs():
    schema = _schema_of(Novel, "Novel")
    assert schema(warm_up=2).warm_up == 2
    with pytest.raises(ValidationError, match="from 1 to 9"):
        schema(warm_up=0)
    assert (
        schema.model_json_schema()["properties"]["warm_up"]["description"]
        == "The steps to warm up."
    )
    assert (
        "warm_up : a whole number from 1 to 9 or 'auto', default=3\n    The steps" in Novel.__doc__
    )


def test_every_spelling_of_a_value_has_one_form():
    spellings = [
        {"epochs": 5, "hidden": (8, 4), "siblings": True, "model": "small_vgg", "target": "y"},
        {"epochs": "5", "hidden": "8,4", "siblings": "yes", "model": "small-vgg", "target": ["y"]},
        {"epochs": 5.0, "hidden": [8, 4], "siblings": 1, "model": "small_vgg", "target": ("y",)},
    ]
    first, *others = (SweepRequest.of(each, data=None) for each in spellings)
    assert others == [first, first] and first.model_options["hidden"] == "8,4"
