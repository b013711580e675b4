"""A sweep's trials on Dask's workers."""

from collections.abc import Generator
from dataclasses import replace

from brisknet.api.sweeps.record import TrialOutcome
from brisknet.api.sweeps.search import Planned
from brisknet.api.sweeps.trials import Finished, SweepData
from brisknet.backends.hardware import Hardware
from brisknet.parallel.on_dask.workers import Cluster, WorkerContext, result_of


def outcomes(
    plan: list[Planned], data: SweepData, cluster: Cluster
) -> Generator[Finished, None, None]:
    """Run the trials on the cluster, and give their outcomes in the plan's order."""
    with cluster.broadcast(data):
        futures = [cluster.submit(_run, each, priority=-n) for n, each in enumerate(plan)]
        try:
            while futures:
                yield result_of(futures[0])
                del futures[0]
        finally:
            cluster.client.cancel(futures)


def _run(context: WorkerContext[SweepData], planned: Planned) -> Finished:
    if isinstance(planned.reader, str):
        return TrialOutcome("refused", planned.reader), None
    trial = context.payload.trial(planned.reader)
    Hardware.of(trial.settings).require()  # the sweep's failure, and not one trial's
    trial = replace(trial, settings=replace(trial.settings, n_jobs=trial.settings.n_jobs or 1))
    return trial.run(context, None)
