"""One epoch through the public estimator, beside PyTorch, JAX and scikit-learn."""

import argparse
import os

import numpy as np

from benchmarks import cases, timing
from benchmarks.peak import peak_job

RIVALS = ("PyTorch", "JAX", "scikit-learn")


def measure(case, threads, rounds):
    """MCUPS by library, and brisknet's share of the multiply-add peak."""
    from benchmarks.trainers import TRAINERS

    x, y = case.data()
    trainers = {name: make(case.sizes, case.batch, x, y) for name, make in TRAINERS.items()}
    peak, peak_flops = peak_job(threads)
    jobs = {"peak": peak} | {name: epoch for name, (epoch, _) in trainers.items()}
    times = timing.interleaved(jobs, rounds)
    check_learning({name: predict for name, (_, predict) in trainers.items()}, x[:2048], y[:2048])
    rates = {name: case.connections * case.rows / times[name] / 1e6 for name in trainers}
    return rates, case.useful_flops / times["brisknet"] / (peak_flops / times["peak"])


def check_learning(predictors, x, y):
    errors = {
        name: np.mean((each(x).reshape(y.shape) - y) ** 2) for name, each in predictors.items()
    }
    assert errors["brisknet"] < 1.5 * max(errors[rival] for rival in RIVALS), errors


def report(title, chosen, threads, rounds):
    print(f"\n{title}, {threads} thread(s): MCUPS, median of {rounds}")
    timing.print_header("net", "batch", "brisknet", *RIVALS, "over the fastest", "of peak")
    results = {}
    for case in chosen:
        rates, share = measure(case, threads, rounds)
        results[case] = rates
        cells = (f"{rate:,.0f}" for rate in rates.values())
        timing.print_row(case.name, case.batch, *cells, f"{lead(rates):.2f}x", f"{share:.0%}")
    leads = [lead(rates) for rates in results.values()]
    over_pytorch = timing.geometric_mean(
        each["brisknet"] / each["PyTorch"] for each in results.values()
    )
    print(
        f"\nGeometric mean: {timing.geometric_mean(leads):.2f}x the fastest rival, "
        f"{over_pytorch:.1f}x PyTorch. Least lead: {min(leads):.2f}x."
    )
    return results


def lead(rates):
    return rates["brisknet"] / max(rates[rival] for rival in RIVALS)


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
    results = report(title, chosen, threads, options.rounds)
    if options.plot:
        draw(results, threads, options.plot)


if __name__ == "__main__":
    main()
