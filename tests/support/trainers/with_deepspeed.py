"""Usage: with_deepspeed.py STAGE|pipeline OUT [--resume] [--loader] [--odd] [--float32]"""

import sys

import deepspeed
import torch
from common import network, rows, tell

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
deepspeed.init_distributed("gloo")
torch.manual_seed(0)
model, pipeline = network(), sys.argv[1] == "pipeline"
config = {"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 2, "gradient_clipping": 1.0}
if "--odd" in sys.argv:  # Such an update cannot be divided between two ranks, which spares a check its slowest run.
    config |= {"train_micro_batch_size_per_gpu": 3, "gradient_accumulation_steps": 3}
if pipeline:
    model = deepspeed.pipe.PipelineModule(list(model), num_stages=2, loss_fn=torch.nn.MSELoss())
else:
    config |= {"bf16": {"enabled": True}, "zero_optimization": {"stage": int(sys.argv[1]), "reduce_bucket_size": 1000}}
if "--float32" in sys.argv:
    config["data_types"] = {"grad_accum_dtype": "fp32"}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters(), 1e-2), config=config)
if "--resume" in sys.argv:
    engine.load_checkpoint(sys.argv[2])
own = slice(None) if pipeline else slice(engine.global_rank, None, engine.world_size)
batches = list(zip(*(tensor[own].split(2) for tensor in rows().tensors), strict=True))
if "--loader" in sys.argv:
    sampler = torch.utils.data.DistributedSampler(rows())
    for x, y in torch.utils.data.DataLoader(rows(), engine.train_micro_batch_size_per_gpu(), sampler=sampler):
        engine.backward(torch.nn.functional.mse_loss(engine(x.bfloat16()).float(), y))
        engine.step()
    sys.exit()
for step in range(engine.global_steps, 8):
    micro = batches[2 * step : 2 * step + 2]
    if pipeline:
        engine.train_batch(iter(micro))
    for x, y in () if pipeline else micro:
        engine.backward(torch.nn.functional.mse_loss(engine(x.bfloat16()).float(), y))
        engine.step()
    tell(engine)
    engine.save_checkpoint(sys.argv[2])
