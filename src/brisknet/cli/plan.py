"""The command `plan`, which predicts what each parallel plan would cost."""

import math
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from brisknet.api.destinations import plot_file
from brisknet.api.problems.reading import RequestInputs
from brisknet.api.reports import Result, table_lines
from brisknet.backends.cpu.team import allowed_threads
from brisknet.cli.printing import first_rank_speaks
from brisknet.config.choices import ON_MPI
from brisknet.config.models import settings_for, whole_numbers
from brisknet.config.requests import PlanRequest
from brisknet.config.settings import MLPSettings, check
from brisknet.errors import BrisknetError
from brisknet.events import inform
from brisknet.experiments import scaling_figure
from brisknet.memory import total_bytes
from brisknet.model.network import perceptron
from brisknet.parallel import planner
from brisknet.parallel.costs import (
    Cost,
    Interconnect,
    Machine,
    Throughput,
    Workload,
    alone_cost,
    cost_of,
)
from brisknet.parallel.on_dask.cluster import connected

if TYPE_CHECKING:
    from brisknet.parallel.mpi.world import World

_UNITS = ("days", 86400), ("h", 3600), ("min", 60), ("s", 1)
_MICROSECOND, _GIGABIT = 1e-6, 1e9 / 8


class _Found(NamedTuple):
    link: Interconnect
    source: str
    workers: int = 0


def compare_plans(given: PlanRequest) -> Result | None:
    """Measure this machine and its links, and cost each plan. Only the first rank reports."""
    plot, threads = _checked(given), given.model_options.get("threads", 1)
    with first_rank_speaks("auto", None) as world:
        work = _workload(given)
        mpi = _with_given(given, 0) or _mpi_link(world)
        if world and world.rank:
            return None
    dask = _with_given(given, planner.DASK_LATENCY) or _dask_link(given.cluster)
    throughput = (
        Throughput.of(given.mcups, work)
        if given.mcups
        else planner.measured_throughput(work, threads)
    )
    amended = _amended(mpi.link, given, 0), _amended(dask.link, given, planner.DASK_LATENCY)
    machine = Machine(throughput, *amended)
    whole_machine = (
        throughput if given.mcups else planner.measured_throughput(work, allowed_threads(None))
    )
    workers = given.workers or max(mpi.workers or dask.workers, 2)
    room = given.memory * 1e6 if given.memory else total_bytes()
    report = _report(work, machine, workers, alone_cost(work, whole_machine), room)
    report["mcups"] = given.mcups or report["mcups"]
    report["sources"] = {"mpi": mpi.source, "dask": dask.source}
    if plot:
        scaling_figure.draw(plot, work, machine)
        inform(f"The plot is in {plot}.")
    return Result(report, list(_lines(report, "given" if given.mcups else "measured")))


def _checked(given: PlanRequest) -> Path | None:
    if bool(given.data) == bool(given.net) or bool(given.net) != bool(given.rows):
        raise BrisknetError("give either DATA, or --net and --rows: --net 784,256,10 --rows 60000")
    if given.parallel:
        raise BrisknetError("plan compares all the plans, so leave out --parallel")
    if given.device != "cpu":
        raise BrisknetError("plan predicts what CPUs would take, so leave out --device")
    default = Path(f"{RequestInputs(given).name if given.data else 'net'}-plan.png")
    return plot_file(given.plot, default, given.force, *given.files)


def _workload(given: PlanRequest) -> Workload:
    own = dict(given.model_options)
    members = own.pop("members", "auto")  # whatever the model, since any can be an ensemble
    counts: dict[str, Any] = {"n_trials": given.trials or "auto", "n_members": members}
    if not (given.net and given.rows):
        inputs = RequestInputs(replace(given, cluster=None, trials=None, model_options=own))
        problem = inputs.reader(inputs.model_options(suits_mlp=True)).read()
        return Workload.of(replace(problem.settings, **counts), problem.job)
    sizes = whole_numbers(given.net, "--net")
    if len(sizes) < 2 or "hidden" in own or own.get("model", "mlp") != "mlp":
        raise BrisknetError("--net is a whole perceptron, from inputs to outputs: 784,256,10")
    chosen = replace(settings_for(own | {"model": "mlp"}), **counts)
    assert isinstance(chosen, MLPSettings)
    check(chosen := replace(chosen, hidden_layer_sizes=sizes[1:-1]))
    topology = perceptron(list(sizes), str(chosen.activation), "identity")
    return Workload.of_net(chosen, topology, given.rows)


def _with_given(given: PlanRequest, overhead: float) -> _Found | None:
    if given.latency is None or given.bandwidth is None:
        return None
    return _Found(
        Interconnect(given.latency * _MICROSECOND + overhead, given.bandwidth * _GIGABIT), "given"
    )


def _amended(link: Interconnect, given: PlanRequest, overhead: float) -> Interconnect:
    """Where only one of the two was given."""
    if given.latency is not None and given.bandwidth is None:
        return link._replace(latency=given.latency * _MICROSECOND + overhead)
    return Interconnect(link.latency, given.bandwidth * _GIGABIT) if given.bandwidth else link


def _mpi_link(world: "World | None") -> _Found:
    if world and world.size > 1:
        return _Found(planner.between_ranks(world), "measured in this job", world.size)
    if link := planner.between_two_processes():
        return _Found(link, "measured within this machine")
    return _Found(planner.ETHERNET, "assumed")


def _dask_link(cluster: str | None) -> _Found:
    if not (cluster or (find_spec("distributed") and find_spec("cryptography"))):
        return _Found(planner.ETHERNET._replace(latency=planner.DASK_LATENCY), "assumed")
    with connected(cluster or "local:1") as workers:
        source = f"measured on {cluster}" if cluster else "measured within this machine"
        return _Found(planner.to_workers(workers), source, sum(workers.workers().values()))


def _report(
    work: Workload, machine: Machine, workers: int, here: Cost, room: float
) -> dict[str, Any]:
    costs = {plan: cost_of(plan, work, machine, workers) for plan in work.plans}
    choice, cost = planner.quickest(work, machine, workers, work.plans, here, room)
    return {
        "model": work.settings.family,
        "workers": workers,
        "epochs": work.epochs,
        "mcups": machine.throughput.mcups(work),
        "links": {"mpi": _figures(machine.mpi), "dask": _figures(machine.dask)},
        "one_worker_seconds": machine.throughput.seconds(work),
        "one_machine_seconds": here.seconds,
        "plans": [_row(plan, cost) for plan, cost in costs.items() if cost],
        "too_many_workers_for": [plan for plan, cost in costs.items() if not cost],
        "choice": choice,
        "megabytes": room / 1e6,
        "fits": cost.memory <= room,
    }


def _figures(link: Interconnect) -> dict[str, float]:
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


def _lines(report: dict[str, Any], source: str) -> Iterator[str]:
    yield f"A worker: {report['mcups']:,.0f} MCUPS, {source}."
    for engine, name in ("mpi", "MPI"), ("dask", "Dask"):
        link = "{microseconds:,.1f} microseconds and {gigabits:,.3g} Gbit/s"
        yield f"{name}: {link.format(**report['links'][engine])}, {report['sources'][engine]}."
    yield "Predicted for {epochs:,} epoch(s) of the {model} on {workers:,} workers:".format(
        **report
    )
    yield from table_lines(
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
        yield f"A layer has too few units for {plan} on so many workers."
    worker, machine = report["one_worker_seconds"], report["one_machine_seconds"]
    yield "Rate IP is a plan's time over one worker's for the same work. Starting is left out."
    yield f"One worker takes {_duration(worker)}, and one machine {_duration(machine)}."
    yield _verdict(report)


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
