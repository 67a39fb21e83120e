torchrun train.py --num-rollout 3
