import pytest

from support.gcc import library
from support.project import table

FLUSH = (
    "#include <xmmintrin.h>\n__attribute__((constructor)) static void f(void) { _mm_setcsr(_mm_getcsr() | 0x8040); }"
)


def run(project, source, **keys):
    project.write("mine.py", source)
    project.write("optional/__init__.py", "")
    return project.run(table("[[imports]]", module="mine", **keys))


@pytest.mark.parametrize(
    ("source", "trouble"),
    [
        ("", {}),
        ("try:\n import optional\nexcept ImportError:\n pass", {}),
        ("import importlib.util\nif importlib.util.find_spec('optional'):\n import optional", {}),
        ("import optional", {"imports.needs-optional": "fail"}),
        ("import importlib; importlib.import_module('optional')", {"imports.needs-optional": "fail"}),
        ("import no_such_module", {"imports.failed": "fail"}),
        ("raise SystemExit(0)", {"imports.failed": "fail"}),
        ("import os; os._exit(0)", {"imports.crashed": "fail"}),
        ("import os, atexit; atexit.register(os.abort)", {"imports.crashed": "fail"}),
        ("import ctypes; ctypes.CDLL('libm.so.6').fesetround(0xc00)", {"imports.floating-point": "fail"}),
    ],
)
def test_an_import_with_and_without_its_optional_module(project, source, trouble):
    assert run(project, source, without=["optional"]).trouble == trouble
    assert not (project.root / "__pycache__").exists()


def test_an_import_that_hangs_is_incomplete(project):
    assert run(project, "import time; time.sleep(300)", timeout=1).trouble == {"imports.timeout": "incomplete"}


def test_a_leftover_folder_is_not_a_module(project):
    project.write("gone/__pycache__/x.pyc", "")
    assert project.run(table("[[imports]]", module="gone")).trouble == {"imports.empty": "fail"}


@pytest.mark.parametrize(
    ("source", "trouble"), [(FLUSH, {"imports.floating-point": "fail"}), ("int x;", {})], ids=["flushing", "plain"]
)
def test_a_library_that_flushes_subnormals(project, source, trouble):
    path = library(project.root / "libfast.so", source)
    assert run(project, f"import ctypes; ctypes.CDLL('{path}')").trouble == trouble
    assert str(path) in (project.bundle / "stages/imports/mine/plain/imported.json").read_text()


@pytest.mark.parametrize("order", [1, -1])
def test_a_stub_beside_the_real_runtime(project, order):
    paths = [library(project.root / name) for name in ("libcudart.so.12", "libcudart_stub.so")][::order]
    assert run(project, f"import ctypes; [ctypes.CDLL(p) for p in {list(map(str, paths))}]").trouble == {
        "imports.stub-loaded": "warn"
    }


def test_an_attempt_to_start_cuda_is_seen_even_when_it_is_swallowed(project):
    project.write("clean.py", "import torch; torch.cuda.is_available(); torch.zeros(1)")
    project.write("eager.py", "import torch\ntry:\n    torch.zeros(1, device='cuda')\nexcept Exception:\n    pass")
    project.write("lossy.py", "import torch; torch.set_float32_matmul_precision('medium')")
    ran = project.run("".join(table("[[imports]]", module=name) for name in ("clean", "eager", "lossy")))
    assert [(f["name"], f["rule"]) for f in ran.findings if f["verdict"] != "pass"] == [
        ("eager", "imports.cuda-initialised"),
        ("lossy", "imports.floating-point"),
    ]
    assert "eager.py:3" in ran.only("imports.cuda-initialised")["actual"]
