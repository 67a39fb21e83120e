#!/bin/bash
# A launch script in the manner of slime's own, for the model of inputs.py. It is run in a checkout of slime.
pkill -9 sglang
ray stop --force
pkill -9 python
set -e
here=$(dirname "$(readlink -f "$0")")

ray start --head --node-ip-address 127.0.0.1 --num-gpus "${GPUS:-8}" --disable-usage-stats
ray job submit --address=http://127.0.0.1:8265 \
  --runtime-env-json="{\"env_vars\": {\"PYTHONPATH\": \"$MEGATRON_CHECKOUT:$PWD:$here\", \"CUDA_DEVICE_MAX_CONNECTIONS\": \"1\"}}" \
  -- python3 train.py --actor-num-nodes 1 --actor-num-gpus-per-node 1 \
  --hf-checkpoint "$here/model" --ref-load "$here/model" --vocab-size 43 --make-vocab-size-divisible-by 2 \
  --num-layers 1 --hidden-size 32 --ffn-hidden-size 48 --num-attention-heads 4 --group-query-attention --num-query-groups 2 \
  --swiglu --disable-bias-linear --normalization RMSNorm --norm-epsilon 1e-6 --untie-embeddings-and-output-weights \
  --use-rotary-position-embeddings --rotary-base 10000 --attention-dropout 0 --hidden-dropout 0 \
  --accumulate-allreduce-grads-in-fp32 --attention-softmax-in-fp32 --attention-backend flash \
  --prompt-data "$here/sums.jsonl" --input-key question --label-key sum --apply-chat-template --rollout-shuffle \
  --custom-rm-path rewards.for_slime --num-rollout 100 --rollout-batch-size 4 --n-samples-per-prompt 4 \
  --rollout-max-response-len 8 --global-batch-size 8 --micro-batch-size 2 \
  --advantage-estimator grpo --eps-clip 0.2 --eps-clip-high 0.28 \
  --optimizer adam --lr 1e-3 --lr-decay-style constant --weight-decay 0.1 \
  --rollout-num-gpus-per-engine 1 --sglang-mem-fraction-static 0.7 "$@"
