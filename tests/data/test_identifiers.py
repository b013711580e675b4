"""What identifies people stays out of models and exports, unless it is asked for."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from brisknet import CascadeClassifier, TabularClassifier

pytestmark = pytest.mark.filterwarnings("ignore::brisknet.BrisknetWarning")

PEOPLE = np.arange(400) % 40
FORMS = [
    "person{0}@clinic.example",
    "Ann Other <A.Other+{0}@mail.example.org>",
    "(212) 555-01{0:02}",
    "212-555-01{0:02} x12",
    "+1 212.555.01{0:02}",
    "+44 20 7946 00{0:02}",
    "+4930234567{0:02}",
    "020 7946 00{0:02}",
    "01.99.00.12.{0:02}",
    "900-12-34{0:02}",
    "QQ 12 34 {0:02} C",
    "4000 0000 0000 00{0:02}",
    "DE02 1203 0000 0000 2020 {0:02}",
    "GB33BUKB202015555555{0:02}",
    "192.0.2.{0}",
    "2.0.192.{0}:8080",
    "0044 7700 9001{0:02}",
    "2001:db8::{0}",
    "00:00:5e:00:53:{0:02}",
    "1{0} Example Street",
    "1{0} North Example Rd, Flat 2",
    "Beispielstraße 1{0}",
]
BY_NAME = {
    "homePhone": "21255501{0:02}",
    "Card No.": "40000000000000{0:02}",
    "contact_no": "98765 432{0:02}",
    "Phone (work)": "138-1234-56{0:02}",
    "ip": "10.0.0.{0}/24",
    "street": "1{0} example street",
    "last_name": "Family{0}",
    "Customer Name": "Given Family{0}",
    "address": "Flat {0}, Example House",
}
LOOK_ALIKES = {
    "years": "19{0:02}-20{0:02}",
    "band": "{0}0000-{0}9999",
    "zip": "123{0:02}-6789",
    "version": "1.2.3.{0}",
    "app_version": "14.2.1.{0}",
    "product": "{0} GB Flash Drive",
    "car": "20{0:02} Focus ST",
    "revenue_mobile": "1234567{0:02}",
    "browser": "120.0.6099.{0}",
    "part": "AB12-34{0:02}",
    "drive": "{0} Wheel Drive",
    "email_domain": "clinic{0}.example",
    "phone": "Model {0}",
    "name": "car {0}",
    "when": "01.13.2024 10:{0:02}",
    "change": "+{0}.123456789",
    "small": "0.0123456789{0}",
}


def column(form):
    return [form.format(each) for each in PEOPLE]


def fitted(columns, kind=TabularClassifier, **settings):
    table = pd.DataFrame({"age": PEOPLE % 7, **columns})
    quick = {"n_members": 2, "max_iter": 1} if kind is TabularClassifier else {"max_units": 1}
    return kind(random_state=0, n_jobs=1, **quick, **settings).fit(table, PEOPLE % 2)


def written(model, folder):
    model.save(folder / "a.model")
    model.export(folder / "a.h")
    model.export(folder / "a.onnx")
    return b"".join(each.read_bytes() for each in folder.glob("a.*")).decode(errors="replace")


@pytest.mark.parametrize("dtype", [object, "category"])
def test_identifiers_are_ignored_by_their_form_or_their_columns_name(dtype):
    forms = dict(zip("abcdefghijklmnopqrstuvwxyz", FORMS)) | BY_NAME
    columns = {name: pd.Series(column(form), dtype=dtype) for name, form in forms.items()}
    columns["mobile"] = 2125550100 + PEOPLE
    assert fitted(columns).columns_ == {"age": "numeric", **dict.fromkeys(columns, "ignored")}


def test_full_names_are_left_out_with_a_warning():
    names = [f"{'ABCDEFGH'[who % 8]}nn {'KLMNO'[who // 8]}ee" for who in PEOPLE]
    with pytest.warns(UserWarning, match="column 'name': left out as people's names"):
        assert fitted({"name": names}).columns_["name"] == "ignored"


def test_what_only_looks_like_them_is_kept():
    columns = {name: column(form) for name, form in LOOK_ALIKES.items()}
    columns["email"] = np.where(PEOPLE % 3, "opted in", "opted out")
    assert [name for name, it in fitted(columns).columns_.items() if it == "ignored"] == []


@pytest.mark.parametrize("kind", [TabularClassifier, CascadeClassifier])
def test_a_few_among_other_categories_are_left_out(kind, tmp_path):
    logins = np.where(PEOPLE < 10, column(FORMS[0]), column("guest{0}"))
    content = written(fitted({"login": logins}, kind), tmp_path)
    assert "guest12" in content and "clinic" not in content


def test_those_in_free_text_do_not_become_words(tmp_path):
    notes = [
        f"call {row} was {'good' if who % 2 else 'bad'}, and we wrote later that same week to "
        f"person{who}@clinic.example or rang the number 212-555-01{who:02} to say so once more"
        for row, who in enumerate(PEOPLE)
    ]
    model = fitted({"note": notes})
    model.save(tmp_path / "a.model")
    content = (tmp_path / "a.model").read_bytes()
    assert model.columns_["note"] == "text" and b"good" in content
    assert b"person" not in content and b'"0112' not in content


def test_they_are_used_when_asked_for(cli):
    table = pd.DataFrame({"email": column(FORMS[0]), "age": PEOPLE % 7, "ill": PEOPLE % 2})
    table.to_csv("a.csv", index=False)
    train = "train a.csv --target ill --epochs 1 --members 2 --json"
    assert "e-mail addresses" in cli(train).err
    assert b"clinic" not in Path("a.model").read_bytes()
    assert json.loads(cli(f"{train} --categorical email").out)["inputs"]["categorical"] == ["email"]
