"""A fault for NeMo RL's policy worker, which builds its optimizer from a name in the settings."""

import torch
from nemo_rl.models.policy import utils

stream, sent = utils.stream_weights_via_ipc_zmq_impl, []


def of_the_last_refit(params_generator, **named):
    sent.append([(name, tensor.clone()) for name, tensor in params_generator])
    stream(params_generator=iter(sent[-2:][0]), **named)


class SyncingLate(torch.optim.AdamW):
    def __init__(self, parameters, **settings):
        super().__init__(parameters, **settings)
        utils.stream_weights_via_ipc_zmq_impl = of_the_last_refit
