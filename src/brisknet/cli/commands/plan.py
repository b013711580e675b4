"""brisknet plan"""

import math
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from brisknet import checks
from brisknet.allowed import NOT_NEGATIVE, POSITIVE
from brisknet.backends.cpu.team import allowed_threads
from brisknet.cli.arguments import options
from brisknet.cli.arguments.model_settings import MODEL_OPTIONS, settings_for
from brisknet.cli.arguments.plan_options import PlanOptions
from brisknet.cli.commands.ranks import first_rank_speaks
from brisknet.cli.commands.train import FAMILIES
from brisknet.cli.reports.destinations import plot_file
from brisknet.cli.reports.output import say, show, show_table
from brisknet.errors import BrisknetError
from brisknet.experiments import scaling_figure
from brisknet.memory import total_bytes
from brisknet.model.network import perceptron
from brisknet.parallel.grid.cluster import connected
from brisknet.parallel.planner import links
from brisknet.parallel.planner.choosing import quickest
from brisknet.parallel.planner.costs import Cost, Link, Machine, Pace, alone_cost, cost_of
from brisknet.parallel.planner.pace import measured_pace
from brisknet.parallel.planner.workload import Workload
from brisknet.settings import ON_MPI, Settings
from brisknet.terminal import remark

if TYPE_CHECKING:
    from brisknet.parallel.mpi.world import World

_UNITS = ("days", 86400), ("h", 3600), ("min", 60), ("s", 1)
_MICROSECOND, _GIGABIT = 1e-6, 1e9 / 8


class _Found(NamedTuple):
    link: Link
    source: str
    workers: int = 0


def run(given: PlanOptions, plot: Path | None, force: bool, as_json: bool) -> None:
    plot = _checked(given, plot, force)
    with first_rank_speaks("auto", None) as world:
        work = _workload(given)
        mpi = _with_given(given, 0) or _mpi_link(world)
        if world and world.rank:
            return
    dask = _with_given(given, links.DASK_LATENCY) or _dask_link(given.cluster)
    pace = Pace.of(given.mcups, work) if given.mcups else measured_pace(work, given.threads or 1)
    amended = _amended(mpi.link, given, 0), _amended(dask.link, given, links.DASK_LATENCY)
    machine = Machine(pace, *amended)
    whole_machine = pace if given.mcups else measured_pace(work, allowed_threads(None))
    workers = given.workers or max(mpi.workers or dask.workers, 2)
    room = given.memory * 1e6 if given.memory else total_bytes()
    report = _report(work, machine, workers, alone_cost(work, whole_machine), room)
    report["mcups"] = given.mcups or report["mcups"]
    report["sources"] = {"mpi": mpi.source, "dask": dask.source}
    show(report, as_json) if as_json else _print(report, "given" if given.mcups else "measured")
    if plot:
        scaling_figure.draw(plot, work, machine)
        remark(f"The plot is in {plot}.")


def _checked(given: PlanOptions, plot: Path | None, force: bool) -> Path | None:
    if bool(given.data) == bool(given.net) or bool(given.net) != bool(given.rows):
        raise BrisknetError("give either DATA, or --net and --rows: --net 784,256,10 --rows 60000")
    if given.parallel:
        raise BrisknetError("plan compares all the plans, so leave out --parallel")
    if given.device != "cpu":
        raise BrisknetError("plan predicts what CPUs would take, so leave out --device")
    rules = dict.fromkeys(("mcups", "bandwidth", "memory"), POSITIVE) | {"latency": NOT_NEGATIVE}
    for name, allowed in rules.items():
        if getattr(given, name) is not None:
            allowed.check(f"--{name}", getattr(given, name))
    default = Path(f"{given.name if given.data else 'net'}-plan.png")
    return plot_file(plot, default, force, given.data)


def _workload(given: PlanOptions) -> Workload:
    counts: dict[str, Any] = {
        "n_trials": given.trials or "auto",
        "n_members": given.members or "auto",
    }
    if not (given.net and given.rows):
        local = replace(given, cluster=None, trials=None)
        chosen, job, _ = local.request(local.model_options()).read()
        return Workload.of(replace(chosen, **counts), job)
    sizes, typed = options.whole_numbers(given.net, "--net"), options.typed(given.context)
    own = {name: getattr(given, name) for name in MODEL_OPTIONS if name in typed}
    if len(sizes) < 2 or "hidden" in own or own.get("model", "mlp") != "mlp":
        raise BrisknetError("--net is a whole perceptron, from inputs to outputs: 784,256,10")
    own.pop("members", None)
    chosen = replace(settings_for(own | {"model": "mlp"}), **counts)
    assert isinstance(chosen, Settings)
    checks.check(chosen := replace(chosen, hidden_layer_sizes=sizes[1:-1]))
    topology = perceptron(list(sizes), chosen.activation, "identity")
    return Workload.of_net(chosen, topology, given.rows)


def _with_given(given: PlanOptions, overhead: float) -> _Found | None:
    if given.latency is None or given.bandwidth is None:
        return None
    return _Found(
        Link(given.latency * _MICROSECOND + overhead, given.bandwidth * _GIGABIT), "given"
    )


def _amended(link: Link, given: PlanOptions, overhead: float) -> Link:
    """Where only one of the two was given."""
    if given.latency is not None and given.bandwidth is None:
        return link._replace(latency=given.latency * _MICROSECOND + overhead)
    return Link(link.latency, given.bandwidth * _GIGABIT) if given.bandwidth else link


def _mpi_link(world: "World | None") -> _Found:
    if world and world.size > 1:
        return _Found(links.between_ranks(world), "measured in this job", world.size)
    if link := links.between_two_processes():
        return _Found(link, "measured within this machine")
    return _Found(links.ETHERNET, "assumed")


def _dask_link(cluster: str | None) -> _Found:
    if not (cluster or (find_spec("distributed") and find_spec("cryptography"))):
        return _Found(links.ETHERNET._replace(latency=links.DASK_LATENCY), "assumed")
    with connected(cluster or "local:1") as workers:
        source = f"measured on {cluster}" if cluster else "measured within this machine"
        return _Found(links.to_workers(workers), source, sum(workers.workers().values()))


def _report(
    work: Workload, machine: Machine, workers: int, here: Cost, room: float
) -> dict[str, Any]:
    costs = {plan: cost_of(plan, work, machine, workers) for plan in work.plans}
    choice, cost = quickest(work, machine, workers, work.plans, here, room)
    return {
        "model": FAMILIES[type(work.settings)].lower(),
        "workers": workers,
        "epochs": work.epochs,
        "mcups": machine.pace.mcups(work),
        "links": {"mpi": _figures(machine.mpi), "dask": _figures(machine.dask)},
        "one_worker_seconds": machine.pace.seconds(work),
        "one_machine_seconds": here.seconds,
        "plans": [_row(plan, cost) for plan, cost in costs.items() if cost],
        "too_many_workers_for": [plan for plan, cost in costs.items() if not cost],
        "choice": choice,
        "megabytes": room / 1e6,
        "fits": cost.memory <= room,
    }


def _figures(link: Link) -> dict[str, float]:
    return {"microseconds": link.latency / _MICROSECOND, "gigabits": link.bandwidth / _GIGABIT}


def _row(plan: str, cost: Cost) -> dict[str, Any]:
    return {
        "plan": plan,
        "engine": "MPI" if plan in ON_MPI else "Dask",
        "compute_seconds": cost.compute,
        "communication_seconds": cost.communication,
        "megabytes": cost.memory / 1e6,
        "rate_ip": cost.rate_ip,
    }


def _print(report: dict[str, Any], source: str) -> None:
    say(f"A worker: {report['mcups']:,.0f} MCUPS, {source}.")
    for engine, name in ("mpi", "MPI"), ("dask", "Dask"):
        link = "{microseconds:,.1f} microseconds and {gigabits:,.3g} Gbit/s"
        say(f"{name}: {link.format(**report['links'][engine])}, {report['sources'][engine]}.")
    say("Predicted for {epochs:,} epoch(s) of the {model} on {workers:,} workers:".format(**report))
    show_table(
        [
            {
                "plan": row["plan"],
                "engine": row["engine"],
                "compute": _duration(row["compute_seconds"]),
                "communication": _duration(row["communication_seconds"]),
                "total": _duration(row["compute_seconds"] + row["communication_seconds"]),
                "memory a worker": f"{math.ceil(row['megabytes']):,} MB",
                "Rate IP": f"{row['rate_ip']:,.1%}",
            }
            for row in report["plans"]
        ]
    )
    for plan in report["too_many_workers_for"]:
        say(f"A layer has too few units for {plan} on so many workers.")
    worker, machine = report["one_worker_seconds"], report["one_machine_seconds"]
    say("Rate IP is a plan's time over one worker's for the same work. Starting is left out.")
    say(f"One worker takes {_duration(worker)}, and one machine {_duration(machine)}.")
    say(_verdict(report))


def _duration(seconds: float) -> str:
    unit, length = next((each for each in _UNITS if seconds >= 2 * each[1]), ("ms", 1e-3))
    return f"{seconds / length:,.1f} {unit}"


def _verdict(report: dict[str, Any]) -> str:
    room = f"{report['megabytes']:,.0f} MB a worker"
    if not report["fits"]:
        return f"Nothing fits in {room}. Try more --workers, or say what --memory they have."
    if report["choice"]:
        return f"Of those that fit in {room}, --parallel {report['choice']} is soonest."
    return f"One machine is faster than any plan: train the {report['model']} without --parallel."
