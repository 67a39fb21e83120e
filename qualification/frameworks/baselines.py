"""Stable-Baselines3, whose checkpoint is a zip archive."""

from qualification.checkpoints.layouts import STAMP, Layout
from qualification.frameworks.framework import Framework

_GROUPS = {
    r"system_info\.txt|data/(?:start_time|tensorboard_log|_total_timesteps|_num_timesteps_at_start)": STAMP,
    # Beside an object's pickle stand its attributes as text, for people to read. They hold addresses in memory.
    r"data/\w+/(?!:serialized:).*": STAMP,
    # Each episode's entry has the time on the clock.
    r"data/ep_info_buffer/.*": STAMP,
    r"data/(?:num_timesteps|_last_\w+(?:/.*)?)": "cursor",
    r"[\w.]*optimizer\.pth/.*": "optimizer",
    r"(?:policy|pytorch_variables)\.pth/.*": "weights",
    r"data/.*|_stable_baselines3_version": "other",
}

BASELINES = Framework(
    "Stable-Baselines3",
    "stable_baselines3",
    "stable-baselines3",
    hallmark=r"stable_baselines3\.(?!common\b)",  # Loops of their own borrow its buffers and wrappers.
    preload=lambda script: ["stable_baselines3", "torch._dynamo"],
    layout=Layout("Stable-Baselines3", "_stable_baselines3_version", _GROUPS),
)
