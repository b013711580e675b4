"""Made-up long tables of series, for the tests of the forecaster."""

import numpy as np
import pandas as pd

WEEK = np.array([0, -0.1, -0.05, 0, 0.1, 0.3, 0.15])
BRIEF = {"n_members": 2, "max_iter": 2, "hidden_layer_sizes": 16, "random_state": 0, "n_jobs": 1}


def long_table(values, start="2020-01-01", freq="MS", **inputs):
    """A row for each cell of (series, steps), under the usual names."""
    count, steps = np.shape(values)
    times = pd.date_range(start, periods=steps, freq=freq) if freq else np.arange(steps)
    cells = {name: np.broadcast_to(it, (count, steps)).ravel() for name, it in inputs.items()}
    names = np.repeat([f"s{number}" for number in range(count)], steps)
    times = pd.concat([pd.Series(times)] * count, ignore_index=True)
    return pd.DataFrame({"unique_id": names, "ds": times, "y": np.ravel(values), **cells})


def months(count=3, steps=48, seed=0):
    """Series of unlike sizes, each with a trend and a season of its own."""
    random, times = np.random.default_rng(seed), np.arange(steps)
    slopes, phases = random.uniform(0, [0.008, 2 * np.pi], (count, 2)).T[..., None]
    shape = 1 + slopes * times + 0.2 * np.sin(2 * np.pi * times / 12 + phases)
    sizes = 10.0 ** (np.arange(count)[:, None] % 5)
    return long_table(sizes * (shape + random.normal(0, 0.02, (count, steps))))


def shops(count=4, steps=140, seed=0):
    """Daily sales with every kind of input. `noise` is that of the sales, and `mean` their rest."""
    random, shape = np.random.default_rng(seed), (count, steps)
    sizes, promotion = 10.0 ** random.uniform(1, 4, (count, 1)), random.random(shape) < 0.15
    price, feast = 1 + 0.1 * random.standard_normal(shape), np.arange(steps) % 17 == 3
    mean = sizes * (1 + WEEK[np.arange(steps) % 7]) * (1 + 0.5 * promotion + 0.2 * feast) / price
    inputs = {
        "promotion": promotion.astype(int),
        "price": price,
        "feast": np.where(feast, "Harvest", None),
        "region": np.array(["north", "south"] * count)[:count, None],
        "visits": random.normal(size=shape),
    }
    sales = mean + 0.05 * sizes * random.standard_normal(shape)
    return long_table(sales, "2024-01-01", "D", **inputs), mean, 0.05 * sizes


def last_steps(table, count):
    """The table without each series' last steps, and those."""
    is_last = table.groupby("unique_id").cumcount(ascending=False) < count
    return table[~is_last], table[is_last]
