"""Libraries from a real compiler, and the real loader's word on them."""

import subprocess
import sys


def library(
    path, source="int own(void) { return 1; }", *flags, needs=(), soname=True, rpath=None, runpath=None, compiler="gcc"
):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [
        compiler,
        "-shared",
        "-fPIC",
        "-x",
        "c++" if compiler == "g++" else "c",
        "-",
        "-x",
        "none",
        "-o",
        path,
        *flags,
    ]
    command += [f"-Wl,-soname,{path.name if soname is True else soname}"] if soname else []
    command += [f"-Wl,--disable-new-dtags,-rpath,{rpath}"] if rpath else []
    command += [f"-Wl,--enable-new-dtags,-rpath,{runpath}"] if runpath else []
    command += ["-Wl,--no-as-needed", *(word for need in needs for word in (f"-L{need.parent}", f"-l:{need.name}"))]
    done = subprocess.run(command, input=source, text=True, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return path


def dlopen(path, env, before="", cwd=None):
    """None if it does not load; otherwise the files that are then mapped."""
    program = (
        f"import ctypes, os\n{before}\nctypes.CDLL({str(path)!r}, os.RTLD_NOW)\nprint(open('/proc/self/maps').read())"
    )
    done = subprocess.run(
        [sys.executable, "-S", "-c", program], env=env, cwd=cwd, capture_output=True, text=True, timeout=60
    )
    return None if done.returncode else {line.split()[-1] for line in done.stdout.splitlines() if "/" in line}
