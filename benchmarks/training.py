"""One epoch through the public estimator, beside PyTorch, JAX and scikit-learn."""

import argparse
import os
from contextlib import ExitStack
from functools import lru_cache, partial

import numpy as np

from benchmarks import cases, timing
from benchmarks.earlier import asking
from benchmarks.peak import peak_job

RIVALS = ("PyTorch", "JAX", "scikit-learn")
NARROW_RIVALS = ("PyTorch, bf16", "JAX, bf16")


def measure(case, threads, rounds, commits):
    """MCUPS by library, and brisknet's share of the multiply-add peak."""
    from benchmarks.trainers import NARROW, TRAINERS

    x, y = case.data()
    makers = TRAINERS | NARROW
    trainers = {name: make(case.sizes, case.batch, x, y) for name, make in makers.items()}
    peak, peak_flops = peak_job(threads)
    jobs = {"peak": peak} | {name: epoch for name, (epoch, _) in trainers.items()}
    apart = {name: partial(ask, *case) for name, ask in commits.items()}
    times = timing.interleaved(jobs, rounds, timed=apart)
    check_learning({name: predict for name, (_, predict) in trainers.items()}, x[:2048], y[:2048])
    share = case.useful_flops / times["brisknet"] / (peak_flops / times.pop("peak"))
    return {name: case.connections * case.rows / each / 1e6 for name, each in times.items()}, share


def seconds_of_an_epoch(sizes, batch, rows):
    """Time brisknet's next epoch of a case. It compares two commits, each in its own process."""
    return timing.seconds(_epoch_of(cases.Case(tuple(sizes), batch, rows)), settle=True)


@lru_cache(1)
def _epoch_of(case):
    from benchmarks.trainers import with_brisknet

    return with_brisknet(case.sizes, case.batch, *case.data())[0]


def check_learning(predictors, x, y):
    errors = {
        name: np.mean((each(x).reshape(y.shape) - y) ** 2) for name, each in predictors.items()
    }
    assert max(errors["brisknet"], errors["mixed"]) < 1.5 * max(map(errors.get, RIVALS)), errors


def report(title, chosen, threads, rounds, commits):
    print(f"\n{title}, {threads} thread(s): MCUPS, median of {rounds}")
    names, results = ("brisknet", *RIVALS, "mixed", *NARROW_RIVALS), {}
    ratios = {"over the fastest": lead, "mixed over the fastest of all": narrow_lead}
    ratios["over PyTorch"] = lambda rates: rates["brisknet"] / rates["PyTorch"]
    if commits:
        ratios["over the earlier commit"] = lambda rates: rates["now"] / rates["earlier"]
    timing.print_header("net", "batch", *names, "of peak", *ratios)
    for case in chosen:
        rates, share = measure(case, threads, rounds, commits)
        results[case] = rates
        cells = [*(f"{rates[name]:,.0f}" for name in names), f"{share:.0%}"]
        timing.print_row(
            case.name, case.batch, *cells, *(f"{it(rates):.2f}x" for it in ratios.values())
        )
    for name, ratio in ratios.items():
        own = list(map(ratio, results.values()))
        spread = f"from {min(own):.2f}x to {max(own):.2f}x"
        print(f"Geometric mean, {name}: {timing.geometric_mean(own):.2f}x, {spread}")
    return results


def lead(rates):
    return rates["brisknet"] / max(rates[rival] for rival in RIVALS)


def narrow_lead(rates):
    return rates["mixed"] / max(rates[rival] for rival in (*RIVALS, *NARROW_RIVALS))


def draw(results, threads, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(results))
    colours = {
        "brisknet": "#d1495b",
        "JAX": "#30638e",
        "PyTorch": "#7fa7c4",
        "scikit-learn": "#c4c4c4",
    }
    for number, (name, colour) in enumerate(colours.items()):
        heights = [rates[name] for rates in results.values()]
        bars = axes.bar(places + (number - 1.5) * 0.2, heights, 0.2, label=name, color=colour)
        if name == "brisknet":
            axes.bar_label(bars, [f"{lead(rates):.1f}x" for rates in results.values()], padding=2)
    axes.set_xticks(places, [f"{case.name}\nbatch {case.batch}" for case in results], fontsize=9)
    axes.set_ylabel("million connection updates a second")
    axes.set_title(f"Training speed on {threads} threads, and the lead over the fastest rival")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(y=0.2)
    axes.legend(frameon=False, ncols=4, loc="upper left")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--random", type=int, metavar="SEED", help="eight random shapes instead")
    parser.add_argument("--earlier", metavar="COMMIT", help="time that commit's brisknet too")
    parser.add_argument("--plot", help="an image file, for the last count of threads")
    options = parser.parse_args()
    if options.threads != [len(os.sched_getaffinity(0))]:
        passed = [
            f"--{name}={value}"
            for name, value in vars(options).items()
            if name != "threads" and value is not None
        ]
        for threads in options.threads:
            timing.run_on_cores(threads, __spec__.name, "--threads", threads, *passed)
        return
    (threads,) = options.threads
    title, chosen = "The standard cases", cases.STANDARD
    if options.random is not None:
        title, chosen = f"Shapes from seed {options.random}", cases.drawn_at_random(options.random)
    compared = {"earlier": options.earlier, "now": None} if options.earlier else {}
    with ExitStack() as stack:
        commits = {
            name: stack.enter_context(asking(commit, __spec__.name, seconds_of_an_epoch.__name__))
            for name, commit in compared.items()
        }
        results = report(title, chosen, threads, options.rounds, commits)
    if options.plot:
        draw(results, threads, options.plot)


if __name__ == "__main__":
    main()
