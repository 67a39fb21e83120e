"""CUDA, answered on the CPU.

Every tensor is really the CPU's, and says so. Only requests are translated: a device that is named, a move, a draw.
torch's own code is not told of any GPU, so it takes the paths that work here. These are plain patches, since a torch
function mode is off in other threads and in a backward pass.
"""
