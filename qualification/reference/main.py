"""Chooses the back end and runs the trainer."""

from qualification.reference.training import offload, process, ranks
from qualification.reference.training.settings import Settings


def train(settings: Settings) -> None:
    if settings.ray:
        from qualification.reference import cluster

        return cluster.train(settings)
    ranks.in_every_rank(process.prepare, settings)
    if settings.backend == "megatron":
        from qualification.reference.megatron import launch

        launch.train(settings)
    elif settings.ranks > 1:
        ranks.run(settings.ranks, settings.device != "cpu", process.run, settings, settings.spawn)
    else:
        with offload.without_teardown(settings.offload and settings.device != "cpu"):
            process.run(settings)
