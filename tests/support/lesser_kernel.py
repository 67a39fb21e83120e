"""Usage: lesser_kernel.py FEATURE,... COMMAND...

Runs a command to which the kernel denies some features, as a container's runtime does.
"""

import ctypes
import errno
import os
import struct
import sys

IS_ARM = os.uname().machine == "aarch64"
CALLS = {"namespaces": 97 if IS_ARM else 272, "seccomp": 277 if IS_ARM else 317, "landlock": 444}

if __name__ == "__main__":
    steps = [(0x20, 0, 0, 0)]
    for feature in sys.argv[1].split(","):
        steps += [(0x15, 0, 1, CALLS[feature]), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    steps.append((0x06, 0, 0, 0x7FFF0000))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc, zero = ctypes.CDLL(None), ctypes.c_ulong(0)
    assert libc.prctl(38, ctypes.c_ulong(1), zero, zero, zero) == 0
    assert libc.prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(steps), ctypes.addressof(program))) == 0
    os.execvp(sys.argv[2], sys.argv[2:])
