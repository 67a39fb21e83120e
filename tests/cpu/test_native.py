"""The native stage's findings, each on libraries from a real compiler."""

import hashlib
import json
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.gcc import dlopen, library
from support.packages import install
from support.project import table

USES = "int own(void); int top(void) { return own(); }"
STRING = "#include <string>\n"


def audit(project, env=None, extra="", **keys):
    return project.run(table("[subject]", env=env or {}) + table("[native]", **{"paths": ["build"], **keys}) + extra)


@pytest.fixture
def build(project):
    return project.root / "build"


def test_a_healthy_library_passes_unrun_with_its_hash_kept(project, build):
    trap = (
        f'#include <stdio.h>\n__attribute__((constructor)) static void f(void) {{ fopen("{project.root}/ran", "w"); }}'
    )
    path = library(build / "libext.so", trap)
    (build / "libc.so").write_text("GROUP ( libc.so.6 )")
    ran = audit(project)
    assert (
        ran.trouble == {}
        and "1 of 1 library load" in ran.only("native.ok")["message"]
        and not (project.root / "ran").exists()
    )
    assert hashlib.sha256(path.read_bytes()).hexdigest() in (project.bundle / "manifest.json").read_text()
    assert audit(project, paths=["build", "nothing"]).trouble == {"native.no-libraries": "incomplete"}


def test_one_cause_is_one_finding_with_its_chain(project, build):
    gone = library(project.root / "gone/libgone.so")
    mid = library(project.root / "lib/libmid.so", USES, needs=[gone])
    for name in "ab":
        library(build / f"{name}.so", "", needs=[mid], runpath=mid.parent)
    library(build / "c.so", USES, needs=[gone])
    (finding,) = audit(project).findings
    assert (
        finding["rule"] == "native.missing-library"
        and "a.so -> libmid.so -> libgone.so (3 libraries" in finding["message"]
    )

    waive = table("[[waive]]", rule="native.missing-library", where="*/libmid.so", reason="never used")
    assert audit(project, extra=waive).only("native.missing-library")["where"].endswith("c.so")
    ran = audit(project, extra=waive + waive.replace("libmid", "c"))
    assert ran.status == 0 and ran.only("native.missing-library")["waived"] == "never used"
    assert audit(project, {"LD_LIBRARY_PATH": str(gone.parent)}, waive).trouble == {"waive.unused": "warn"}


def test_a_helper_that_loads_with_its_owner_does_not_fail(project, build):
    mid = library(build / "libs/libmid.so", USES, needs=[library(build / "libs/libleaf.so")])
    library(build / "ext.so", "", needs=[mid], rpath="$ORIGIN/libs")
    assert audit(project).trouble == {"native.missing-library": "warn"}
    assert audit(project, paths=["build", "build/libs/libmid.so"]).status == 1


@pytest.mark.parametrize(
    ("provider", "flags", "hint"),
    [
        (STRING + "void raise(std::string) {}", ["-D_GLIBCXX_USE_CXX11_ABI=0"], "-D_GLIBCXX_USE_CXX11_ABI=0"),
        (STRING + "void raise(std::string, int) {}", [], "another signature"),
        (STRING + "void raise(std::string) {}", [], None),
    ],
)
def test_cxx_mismatches_are_demangled_and_explained(project, build, provider, flags, hint):
    c10 = library(project.root / "lib/libc10.so", provider, *flags, compiler="g++")
    caller = STRING + 'void raise(std::string); void f() { raise("x"); }'
    path = library(build / "ext.so", caller, needs=[c10], runpath=c10.parent, compiler="g++")
    ran = audit(project)
    assert (ran.status == 0) == bool(dlopen(path, {})) == (hint is None)
    if hint:
        finding = ran.only("native.undefined-symbol")
        assert "raise(std::__cxx11::basic_string" in finding["message"] and hint in finding["hint"]


def test_an_intel_helper_with_no_library_missing(project, build):
    library(build / "ext.so", "void _intel_fast_memcpy(void); void f(void) { _intel_fast_memcpy(); }")
    assert "GNU compilers" in audit(project).only("native.undefined-symbol")["hint"]


def test_a_symbol_version_that_the_first_copy_lacks(project, build):
    for folder, script in (("old", "X_1.9 { own; };"), ("new", "X_1.9 { }; X_1.10 { own; };")):
        library(
            project.root / folder / "libx.so",
            "int own(void) { return 1; }",
            f"-Wl,--version-script={project.write('map', script)}",
        )
    library(build / "ext.so", USES, needs=[project.root / "new/libx.so"], runpath=project.root / "new")
    assert audit(project).trouble == {}
    (finding,) = audit(project, {"LD_LIBRARY_PATH": "old"}).findings
    assert (finding["rule"], finding["expected"], finding["actual"]) == (
        "native.missing-version",
        "X_1.10",
        "newest there: X_1.9",
    )


@pytest.mark.parametrize(
    ("mode", "listed", "loads"),
    [("RTLD_LOCAL", True, True), ("RTLD_LOCAL", False, False), ("RTLD_GLOBAL", False, True)],
)
def test_a_preloaded_module_offers_its_name_and_only_globally_its_symbols(project, build, mode, listed, loads):
    dep = library(project.root / "private/libdep.so")
    path = library(build / "ext.so", USES, needs=[dep] * listed)
    before = project.write("provider.py", f"import ctypes; ctypes.CDLL('{dep}', ctypes.{mode})").read_text()
    assert audit(project).status == 1
    assert (audit(project, preload=["provider"]).status == 0) == bool(dlopen(path, {}, before)) == loads
    assert audit(project, preload=["absent"]).trouble["native.preload-failed"] == "fail"


def test_a_hook_loads_before_any_import(project, build):
    dep = library(project.root / "private/libdep.so")
    hook = library(build / "hook.so", USES, needs=[dep])
    project.write("provider.py", f"import ctypes; ctypes.CDLL('{dep}')")
    assert (
        subprocess.run(
            [sys.executable, "-c", ""], env={"LD_PRELOAD": str(hook)}, capture_output=True, timeout=60
        ).returncode
        == 127
    )
    assert audit(project, preload=["provider"]).status == 0
    for ran in (
        audit(project, preload=["provider"], ld_preload=["build/hook.so"]),
        audit(project, {"LD_PRELOAD": str(hook)}, preload=["provider"]),
    ):
        assert ran.status == 1 and "LD_PRELOAD" in ran.only("native.missing-library")["message"], ran
    assert audit(project, {"LD_PRELOAD": f"{hook} {dep}"}).status == 0


def test_the_driver_may_be_absent_but_not_a_stub(project, build):
    stub = library(project.root / "stubs/libcuda.so.1", "int cuInit(int f) { return 34; }")
    library(build / "ext.so", "int cuInit(int); int f(void) { return cuInit(0); }", needs=[stub])
    assert audit(project).trouble == {}
    assert audit(project, {"LD_LIBRARY_PATH": str(stub.parent)}).trouble == {"native.driver-stub": "fail"}
    library(build / "ext.so", USES, needs=[stub])
    assert audit(project).trouble == {"native.undefined-symbol": "fail"}


@pytest.mark.parametrize(
    ("names", "verdict"),
    [
        (("libiomp5.so", "libomp.so"), "fail"),
        (("libiomp5.so", "libgomp-1234abcd.so.1"), "warn"),
        (("libgomp-0000aaaa.so.1", "libgomp-1234abcd.so.1"), None),
        (("libcudart.so.12", "libcudart.so.13"), "warn"),
        (("libnccl.so.2", "libnccl-1234abcd.so.2"), "warn"),
    ],
)
def test_rival_runtimes_are_graded_by_pair(project, build, names, verdict):
    library(
        build / "ext.so",
        "",
        needs=[library(project.root / "lib" / name) for name in names],
        runpath=project.root / "lib",
    )
    assert audit(project).trouble == ({"native.rival-runtimes": verdict} if verdict else {})


def test_the_deny_list_is_transitive(project, build):
    mid = library(
        project.root / "lib/libmid.so", USES, needs=[library(project.root / "lib/libimf.so.5")], runpath="$ORIGIN"
    )
    library(build / "ext.so", "", needs=[mid], runpath=mid.parent)
    assert audit(project, deny=["libimfx.so"]).trouble == {}
    assert "ext.so -> libmid.so -> libimf.so.5" in audit(project, deny=["libimf.so"]).only("native.denied")["message"]


def test_required_libraries_and_exports(project, build):
    library(build / "libhook.so")
    assert audit(project, require=["libhook*"], exports={"libhook.so": ["own"]}).trouble == {}
    ran = audit(project, require=["libother.so"], exports={"libhook.so": ["own", "tms_pause"]})
    assert ran.trouble == {"native.required-library": "fail", "native.missing-export": "fail"}


@pytest.mark.parametrize(
    ("flags", "fit", "unfit", "rule"),
    [
        (["-Wl,-z,execstack"], {"glibc": "2.40"}, {"glibc": "2.41"}, "native.executable-stack"),
        (["-Wl,-z,x86-64-v3"], {"cpu_level": 3}, {"cpu_level": 2}, "native.cpu-level"),
        ([], {"glibc": "2.25"}, {"glibc": "2.17"}, "native.missing-version"),
        ([], {"machine": "x86_64"}, {"machine": "aarch64"}, "native.wrong-machine"),
    ],
)
def test_a_library_is_judged_against_the_target(project, build, flags, fit, unfit, rule):
    library(build / "ext.so", "#include <sys/random.h>\nlong f(void* p) { return getrandom(p, 1, 0); }", *flags)
    assert audit(project, **fit).trouble == {} and audit(project, **unfit).trouble == {rule: "fail"}


@pytest.mark.parametrize(
    "damage", [lambda data: data[:5000], lambda data: b"version 1\noid sha256:0\n"], ids=["truncated", "text"]
)
def test_a_file_that_is_not_a_whole_library(project, build, damage):
    path = library(build / "ext.so")
    path.write_bytes(damage(path.read_bytes()))
    assert audit(project).trouble == {"native.not-loadable": "fail"}


def test_a_sysroot_replaces_the_hosts_libraries(project, build):
    dep = library(project.root / "root/opt/real/libdep.so.1", "int own(void) { return 1; }", "-nostdlib")
    library(build / "ext.so", USES, "-nostdlib", needs=[dep])
    assert audit(project, sysroot="root").trouble == {"native.missing-library": "fail"}
    (project.root / "root/usr/lib").mkdir(parents=True)
    (project.root / "root/usr/lib/libdep.so.1").symlink_to("/opt/real/libdep.so.1")
    assert audit(project, sysroot="root").trouble == {}


def gpu_library(path, *containers, magic=0xBA55ED50):
    """The headers of cubins alone. test_loader.py holds the reader against nvcc's real output."""
    data = b""
    for architectures in containers:
        entries = b"".join(struct.pack("<HHIQ12xI32x", 2, 0x101, 64, 0, number) for number in architectures)
        data += struct.pack("<IHHQ", magic, 1, 16, len(entries)) + entries
    library(
        path, f'__attribute__((section(".nv_fatbin"))) const unsigned char code[] = {{{", ".join(map(str, data))}}};'
    )


def test_gpu_code_against_the_target(project, build):
    gpu_library(build / "ext.so", [80, 90], [80])
    assert (
        audit(project, gpu="8.6").trouble == {}
        and "1 of 2 containers" in audit(project, gpu="sm_90").only("native.partial-gpu-code")["message"]
    )
    assert audit(project, gpu=["sm_80", "sm_100"]).trouble == {"native.gpu-architecture": "fail"}
    gpu_library(build / "ext.so", [80], magic=1)
    assert audit(project, gpu="sm_80").trouble == {"native.unknown-gpu-code": "incomplete"}


def test_gpu_code_outside_its_section_counts(project, build):
    gpu_library(build / "other.so", [90])
    section = ["objcopy", "-O", "binary", "--only-section=.nv_fatbin", build / "other.so", project.root / "kernels"]
    subprocess.run(section, check=True, timeout=60)
    (build / "other.so").unlink()
    gpu_library(build / "ext.so", [75])
    assert audit(project, gpu="sm_90").trouble == {"native.gpu-architecture": "fail"}
    with (build / "ext.so").open("ab") as file:
        file.write((project.root / "kernels").read_bytes())
    assert audit(project, gpu="sm_90").trouble == {}


@pytest.mark.parametrize(("named", "trouble"), [("comm_mpi.so", {}), ("none", {"native.missing-library": "warn"})])
def test_a_plugin_that_is_opened_on_request_is_only_noted(project, named, trouble):
    python, site = project.bare_environment()
    library(site / "comm/comm_mpi.so", USES, needs=[library(project.root / "gone/libgone.so")])
    library(site / "comm/libcomm_host.so", f'const char *plugin = "{named}";')
    assert project.run("[native]", "--python", python).trouble == trouble


def test_the_environment_warns_and_an_imported_distribution_fails(project):
    python, site = project.bare_environment()
    broken = library(project.root / "ext.so", USES, needs=[library(project.root / "gone/libgone.so")])
    install(site, "stack", "1", {"stack/__init__.py": "", "stack_kernels/ext.so": broken.read_bytes()})
    assert project.run("[native]", "--python", python).trouble == {"native.missing-library": "warn"}
    assert project.run('[native]\n[[imports]]\nmodule = "stack"', "--python", python).trouble == {
        "native.missing-library": "fail"
    }


JIT = """
import os, subprocess
target = os.path.join(os.environ["TORCHINDUCTOR_CACHE_DIR"], "kernel.so")
os.makedirs(os.path.dirname(target), exist_ok=True)
if not os.path.exists(target):
    subprocess.run([os.environ["CXX"], "-shared", "-fPIC", "kernel.cpp", "-o", target], check=True)
"""


def intel_compiler(project):
    """Links its maths library, as Intel's does, from a folder that is on no search path."""
    imf = library(project.root / "intel/libimf.so")
    compiler = project.write("icpx", f'#!/bin/sh\nexec g++ "$@" -Wl,--no-as-needed -L{imf.parent} -limf\n')
    compiler.chmod(0o755)
    return str(compiler)


def test_a_jit_library_that_needs_libimf(project):
    project.write("kernel.cpp", "int kernel() { return 1; }")
    python, inherited = project.bare_environment()[0], {
        "CXX": intel_compiler(project),
        "TORCHINDUCTOR_CACHE_DIR": str(project.root / "old"),
    }

    def run(**subject):
        return project.run(
            table("[subject]", python=python, **subject)
            + table("[[tests]]", command=["{python}", "-c", JIT])
            + "[native]",
            **inherited,
        )

    finding = run().only("native.missing-library")
    assert (
        finding["verdict"] == "fail"
        and "kernel.so -> libimf.so" in finding["message"]
        and "TORCHINDUCTOR_CACHE_DIR" in finding["message"]
    )
    assert "GNU compilers" in finding["hint"] and "fresh caches" in finding["hint"]
    assert run(fresh_caches=False).status == 1
    assert run(fresh_caches=False, env={"CXX": "g++"}).status == 1, "the old cache still holds the bad library"
    assert "1 from JIT caches" in run(env={"CC": "gcc", "CXX": "g++"}).only("native.ok")["message"]


@pytest.mark.slow
@pytest.mark.long
def test_real_torch_compile_with_each_compiler(project):
    compiled = ["{python}", "-c", "import torch; torch.compile(lambda x: (x * 2).exp().sum())(torch.ones(8))"]
    plan = table("[[tests]]", command=compiled) + table("[native]", deny=["libimf.so"])
    ran = project.run(plan, CXX=intel_compiler(project))
    assert ran.trouble["native.missing-library"] == ran.trouble["native.denied"] == "fail", ran
    ran = project.run(table("[subject]", env={"CC": "gcc", "CXX": "g++"}) + plan, CXX=intel_compiler(project))
    assert ran.status == 0 and " 0 from JIT caches" not in ran.only("native.ok")["message"], ran


@pytest.mark.slow
@pytest.mark.long
def test_a_healthy_torch_ray_and_transformers_environment_is_silent(project, frameworks):
    modules = "".join(table("[[imports]]", module=name) for name in ("torch", "ray", "transformers", "numpy"))
    ran = project.run("[deps]\n[native]\n" + modules, "--python", frameworks)
    assert ran.status == 0 and all("tbb" in f["message"] for f in ran.findings if f["verdict"] != "pass"), ran
    assert (
        len(
            json.loads((project.bundle / "manifest.json").read_text())["stages"]["native"]["entries"]["native"][
                "facts"
            ]["libraries"]
        )
        > 100
    )


def unpack(requirement, machine, folder):
    platforms = [f"--platform={tag}_{machine}" for tag in ("manylinux2014", "manylinux_2_28")]
    command = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--quiet",
        "--no-deps",
        "--only-binary=:all:",
        *platforms,
        requirement,
    ]
    subprocess.run([*command, "--dest", folder], check=True, timeout=300)
    (wheel,) = folder.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "cuda"),
    [
        ("x86_64", 12),
        ("aarch64", 13),
        pytest.param("x86_64", 13, marks=pytest.mark.long),
        pytest.param("aarch64", 12, marks=pytest.mark.long),
    ],
)
def test_the_real_torch_memory_saver_wheels(project, machine, cuda):
    runtime = {12: "nvidia-cuda-runtime-cu12==12.8.90", 13: "nvidia-cuda-runtime==13.0.96"}[cuda]
    unpack("torch-memory-saver==0.0.10", machine, project.root / "tms")
    cudart = next(unpack(runtime, machine, project.root / "cuda").rglob("libcudart.so*")).parent
    hook, allocator = (f"*_{mode}_cu{cuda}.abi3.so" for mode in ("preload", "torch"))
    shared = ["tms_pause", "tms_resume", "tms_set_interesting_region"]
    keys = {
        "paths": [f"tms/*cu{cuda}*.so"],
        "exports": {hook: [*shared, "cudaMalloc", "cudaFree"], allocator: [*shared, "tms_torch_malloc"]},
    }
    if machine == "aarch64":
        assert audit(project, paths=keys["paths"]).trouble == {"native.wrong-machine": "fail"}
        assert audit(project, **keys, machine=machine, library_path=[cudart]).trouble == {
            "native.no-sysroot": "incomplete"
        }
        shutil.copytree("/usr/aarch64-linux-gnu/lib", project.root / "sysroot/lib", symlinks=True)
        keys |= {"machine": machine, "sysroot": "sysroot"}
    else:
        # The host's own libraries without its loader cache, which may know of a CUDA toolkit.
        (project.root / "sysroot/lib").mkdir(parents=True)
        for stem in ("libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "libstdc++", "ld-linux-x86-64"):
            for path in Path("/usr/lib/x86_64-linux-gnu").glob(f"{stem}.so.?"):
                shutil.copy(path, project.root / "sysroot/lib")
        keys["sysroot"] = "sysroot"

    assert audit(project, **keys).only("native.missing-library")["expected"] == f"libcudart.so.{cuda}"
    ran = audit(project, **keys, library_path=[cudart], ld_preload=[next((project.root / "tms").glob(hook))])
    assert ran.trouble == {}, ran
    keys["exports"] = {allocator: ["cudaMalloc"]}
    assert audit(project, **keys, library_path=[cudart]).trouble == {"native.missing-export": "fail"}
