"""Public tables with their customary splits, and the rivals' pipelines for them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


class Split(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series
    classifies: bool


def split_of(training, test, target, classifies=True):
    """Text becomes pandas' categories, which every side understands."""
    both = pd.concat([training, test], ignore_index=True)
    y = both.pop(target)
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    rows = len(training)
    return Split(both[:rows], y[:rows], both[rows:], y[rows:], classifies)


def eight_tables(folder: Path):
    def read(name):
        return pd.read_csv(folder / f"{name}.csv", skipinitialspace=True, na_values="?")

    def named(name):
        return read(f"{name}_train"), read(f"{name}_test")

    def first(rows, name):
        table = read(name).drop(columns="Id", errors="ignore")
        return table[:rows], table[rows:]

    def at_random(name):
        return train_test_split(read(name), test_size=0.2, random_state=0)

    adult = [each.assign(income=each.income.str.rstrip(".")) for each in named("adult")]
    return {
        "letter": split_of(*first(16_000, "letter"), "letter"),
        "pendigits": split_of(*named("pendigits"), "class"),
        "satimage": split_of(*first(4435, "satimage"), "classes"),
        "covertype": split_of(*first(11_340, "covertype_15120"), "Cover_Type"),
        "vowel": split_of(*named("vowel"), "vowel"),
        "adult": split_of(*adult, "income"),
        "california": split_of(*at_random("california_housing"), "median_house_value", False),
        "concrete": split_of(*at_random("concrete"), "strength", False),
    }


def proben_tables(folder: Path):
    """From FANN's files, whose last columns are the class, one-hot."""

    def read(path):
        rows, inputs, _, *values = path.read_text().split()
        features, targets = np.hsplit(np.array(values, float).reshape(int(rows), -1), [int(inputs)])
        return pd.DataFrame(features).add_prefix("x").assign(y=targets.argmax(axis=1))

    return {
        name: split_of(read(folder / f"{name}.train"), read(folder / f"{name}.test"), "y")
        for name in ("thyroid", "gene", "soybean", "diabetes")
    }


def perceptron(library, classifies, seed):
    """Median imputation, one-hot categories, standardised numbers and target."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = ColumnTransformer(
        [
            ("numbers", numbers, make_column_selector(dtype_include="number")),
            ("categories", categories, make_column_selector(dtype_exclude="number")),
        ]
    )
    if classifies:
        return make_pipeline(columns, library.MLPClassifier(random_state=seed))
    network = library.MLPRegressor(random_state=seed)
    return make_pipeline(columns, TransformedTargetRegressor(network, transformer=StandardScaler()))


def boosting(classifies, seed):
    if classifies:
        return ensemble.HistGradientBoostingClassifier(random_state=seed)
    return ensemble.HistGradientBoostingRegressor(random_state=seed)
