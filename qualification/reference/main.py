"""Chooses the back end and runs the trainer."""

from qualification.reference.training import process, ranks
from qualification.reference.training.settings import Settings


def train(settings: Settings) -> None:
    if settings.ray:
        from qualification.reference import cluster

        return cluster.train(settings)
    process.prepare(settings)
    if settings.backend == "megatron":
        from qualification.reference.megatron import launch

        launch.train(settings)
    elif settings.ranks > 1:
        ranks.run(settings.ranks, settings.device != "cpu", process.run, settings)
    else:
        process.run(settings)
