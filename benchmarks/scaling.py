"""How an epoch's time grows with rows and units, and the iWarp report's table 1 run again."""

import brisknet
from benchmarks import timing
from benchmarks.cases import Case

ROUNDS = 11
TENFOLD = [
    (Case((153, 200, 61), 256, 32_768), Case((153, 200, 61), 256, 327_680)),
    (Case((128, 20, 1), 256, 65_536), Case((128, 20, 1), 256, 655_360)),
    (Case((250, 800, 54), 256, 8192), Case((250, 8000, 54), 256, 8192)),
]
IWARP = {
    128: [102, 106, 108, 109, 109, 110, 110, 110, 110, 110],
    384: [112, 118, 119, 121, 121, 122, 122, 122, 122, 122],
}
"""The report's speed on 64 cells, by inputs, for 6,400 cases and each multiple up to 64,000."""


def epoch(case, **settings):
    x, y = case.data()
    model = brisknet.MLPRegressor(
        hidden_layer_sizes=case.sizes[1:-1], batch_size=case.batch, **settings
    )
    return timing.repeated(1, model.partial_fit, x, y.squeeze())


def tenfold():
    timing.print_header("from", "to", "time")
    for pair in TENFOLD:
        small, large = timing.interleaved({case: epoch(case) for case in pair}, ROUNDS).values()
        timing.print_row(
            *(f"{case.name}, {case.rows:,} rows" for case in pair), f"{large / small:.1f}x"
        )


def iwarp():
    """As in the report: sigmoid units, and one update an epoch."""
    names = (f"{inputs}-20-1: {machine}" for inputs in IWARP for machine in ("iWarp", "brisknet"))
    timing.print_header("cases", *names)
    for number, rows in enumerate(range(6400, 64_001, 6400)):
        chosen = [Case((inputs, 20, 1), rows, rows) for inputs in IWARP]
        jobs = {case: epoch(case, activation="logistic", shuffle=False) for case in chosen}
        cells = []
        for case, seconds in timing.interleaved(jobs, ROUNDS, settle=False).items():
            cells += [
                IWARP[case.sizes[0]][number],
                f"{case.connections * rows / seconds / 1e6:,.0f}",
            ]
        timing.print_row(f"{rows:,}", *cells)


if __name__ == "__main__":
    tenfold()
    iwarp()
