"""Compare tabular models with default rivals on public tables: test error, and time to fit.

Each side fits each split in turn, on two threads. Only the test part's results may be published.
"""

import argparse
import logging
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import metrics

import brisknet
from benchmarks import table_sets, timing

THREADS = 2
LEAST_ROWS_FOR_COVERAGE = 1000


def tabular(preset, split):
    kind = brisknet.TabularClassifier if split.classifies else brisknet.TabularRegressor
    return kind(preset=preset, random_state=0, n_jobs=THREADS), split


def cat_boost(split):
    """It takes columns of categories as such, but no gap in one."""
    import catboost

    kind = catboost.CatBoostClassifier if split.classifies else catboost.CatBoostRegressor
    names = list(split.X.select_dtypes("category"))
    X, X_test = (
        each.astype(dict.fromkeys(names, object)).fillna(dict.fromkeys(names, "missing"))
        for each in (split.X, split.X_test)
    )
    quiet = partial(kind, verbose=False, allow_writing_files=False)
    model = quiet(random_seed=0, thread_count=THREADS, cat_features=names)
    return model, split._replace(X=X, X_test=X_test)


def light_gbm(split):
    import lightgbm

    kind = lightgbm.LGBMClassifier if split.classifies else lightgbm.LGBMRegressor
    return kind(random_state=0, n_jobs=THREADS, verbose=-1), split


def real_mlp(split):
    """It takes no gap in a number. For classes it is set as it advises for log-loss."""
    import pytabkit

    medians, common = split.X.median(numeric_only=True), {"random_state": 0, "n_threads": THREADS}
    filled = split._replace(X=split.X.fillna(medians), X_test=split.X_test.fillna(medians))
    if not split.classifies:
        return pytabkit.RealMLP_TD_Regressor(**common), filled
    for_log_loss = {"val_metric_name": "cross_entropy", "use_ls": False}
    return pytabkit.RealMLP_TD_Classifier(**common, **for_log_loss), filled


SIDES = {
    "fast": partial(tabular, "fast"),
    "best": partial(tabular, "best"),
    "CatBoost": cat_boost,
    "LightGBM": light_gbm,
    "RealMLP": real_mlp,
}


def error_of(model, split):
    """Give the log-loss or the RMSE. scikit-learn takes the classes in their sorted order."""
    if not split.classifies:
        return metrics.root_mean_squared_error(split.y_test, model.predict(split.X_test))
    labels = np.array(model.classes_, str)
    probabilities = model.predict_proba(split.X_test)[:, labels.argsort()].astype(float)
    return metrics.log_loss(split.y_test, probabilities.clip(1e-7, 1), labels=np.sort(labels))


def covered(model, split):
    """Give for each test row whether its 90% interval holds it, and its prediction's fifth."""
    low, high = model.predict_quantiles(split.X_test, [0.05, 0.95]).T
    fifths = model.predict(split.X_test).argsort().argsort() * 5 // len(low)
    return np.column_stack([(low <= split.y_test) & (split.y_test <= high), fifths])


def measure(splits, sides):
    """Give each side's mean error and seconds, and for our regressors their `covered` rows."""
    results, rows = {name: [] for name in sides}, {}
    for name in {"fast", "best"}.intersection(sides):  # so that nothing is compiled on the clock
        SIDES[name](splits[0])[0].set_params(max_iter=2).fit(splits[0].X, splits[0].y)
    for split, name in ((split, name) for split in splits for name in sides):
        model, own = SIDES[name](split)
        seconds = timing.seconds(partial(model.fit, own.X, own.y), settle=True)
        results[name].append((error_of(model, own), seconds))
        if isinstance(model, brisknet.TabularRegressor):
            rows.setdefault(name, []).append(covered(model, own))
    means = np.array([np.mean(each, axis=0) for each in results.values()])
    return means, {name: np.vstack(each) for name, each in rows.items()}


def print_ratios(sides, results):
    """`results` are by table, side, and error or seconds."""
    ratios = results / results[:, [sides.index("CatBoost")]]
    timing.print_header("Over CatBoost", *sides)
    for title, row in {
        "Error, geometric mean": map(timing.geometric_mean, ratios[..., 0].T),
        "Error, median": np.median(ratios[..., 0], axis=0),
        "Error, worst": ratios[..., 0].max(axis=0),
        "Time, geometric mean": map(timing.geometric_mean, ratios[..., 1].T),
        "Time, in all": results[..., 1].sum(axis=0) / results[:, sides.index("CatBoost"), 1].sum(),
    }.items():
        timing.print_row(title, *(f"{each:.3f}" for each in row))
    timing.print_row(f"Ahead, of {len(ratios)}", *(ratios[..., 0] < 1).sum(axis=0))
    return ratios


def print_coverage(coverage):
    timing.print_header("90% intervals", "Side", "Rows", "All", "Lowest fifth", "Highest fifth")
    for (table, side), rows in coverage.items():
        if len(rows) >= LEAST_ROWS_FOR_COVERAGE:
            parts = (rows[:, 0], *(rows[rows[:, 1] == each, 0] for each in (0, 4)))
            timing.print_row(table, side, f"{len(rows):,}", *(f"{it.mean():.1%}" for it in parts))


def plot(sides, ratios, path):
    from brisknet.experiments.figures import figure_at, plain_logarithmic

    with figure_at(path, 7.5, 4.8) as figure:
        axes = figure.subplots()
        for side, own in zip(sides, ratios.transpose(1, 2, 0)):
            dots = axes.scatter(own[1], own[0].clip(0.6, 1.4), s=14, alpha=0.35, linewidths=0)
            middle = timing.geometric_mean(own[1]), timing.geometric_mean(own[0])
            axes.scatter(*middle, s=130, color=dots.get_facecolor()[0, :3], edgecolors="black")
            axes.annotate(side, middle, (9, 7), textcoords="offset points", fontweight="bold")
        axes.axhline(1, color="0.8", lw=1, zorder=0)
        axes.set(xlabel="time to fit, over CatBoost's", ylabel="test error, over CatBoost's")
        axes.set_title("Each table, held to 0.6 to 1.4, and the geometric means")
        plain_logarithmic(axes, "x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the files that table_sets.py names")
    parser.add_argument("--part", choices=["test", "tuning"], default="test")
    parser.add_argument("--without", nargs="*", default=[], choices=SIDES.keys() - {"CatBoost"})
    parser.add_argument("--plot", type=Path, help="where to draw error against time")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    sides, results, coverage = [it for it in SIDES if it not in arguments.without], [], {}
    timing.print_header("Table", "Rows", "Columns", *sides)
    for table in table_sets.TEST if arguments.part == "test" else table_sets.TUNING:
        splits = list(table_sets.splits_of(table, arguments.folder))
        means, rows = measure(splits, sides)
        results.append(means)
        coverage |= {(table, side): each for side, each in rows.items()}
        cells = (f"{error:.4g} in {seconds:.2f} s" for error, seconds in means)
        timing.print_row(table, f"{len(splits[0].X):,}", splits[0].X.shape[1], *cells)
    ratios = print_ratios(sides, np.array(results))
    print_coverage(coverage)
    if arguments.plot:
        plot(sides, ratios, arguments.plot)


if __name__ == "__main__":
    main()
