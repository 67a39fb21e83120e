"""The model of the loader against the loader: generated graphs of libraries, and each rule by itself."""

import os
import platform
import shutil
import subprocess
import sys

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from qualification.io.messages import InputError
from qualification.stages.native.linker import fatbin, system
from qualification.stages.native.linker.elf import Elf
from qualification.stages.native.linker.loader import Disk, Process
from support.gcc import dlopen, library

FOLDERS = ["a", "b", "c"]
DIAGNOSTICS = subprocess.run(
    [Elf(os.path.realpath(sys.executable)).interpreter, "--list-diagnostics"], capture_output=True, text=True
).stdout
HOST = system.describe(platform.machine(), platform.libc_ver()[1], DIAGNOSTICS)


def agree(path, within, library_path=""):
    """Asserts that the prediction is the truth, down to which copies are loaded. Returns whether it loads."""
    process = Process(Disk(HOST), str(within), library_path.split(":") if library_path else [])
    process.start(sys.executable)
    predicted = process.dlopen(str(path))
    real = dlopen(path, {"LD_LIBRARY_PATH": library_path} if library_path else {}, cwd=within)
    assert predicted.succeeds == (real is not None), predicted.events
    if real:
        ours = {loaded.elf.path for loaded in predicted.closure}
        assert {p for p in ours if p.startswith(str(within))} == {p for p in real if p.startswith(str(within))}
    return predicted.succeeds


search_paths = st.lists(st.sampled_from(FOLDERS), min_size=1, max_size=3, unique=True)
copies = st.fixed_dictionaries(
    {
        "tag": st.sampled_from(["rpath", "rpath", "runpath", None]),
        "folders": search_paths,
        "origin": st.booleans(),
        "needs": st.lists(st.integers(1, 3), max_size=3, unique=True),
        "uses": st.lists(st.integers(0, 3), max_size=1),
        "weak": st.booleans(),
        "defines": st.sampled_from(["V1", "V1", "V1", "V2", "unversioned", "nothing"]),
        "soname": st.booleans(),
    }
)
graphs = st.tuples(copies, *[st.dictionaries(st.sampled_from(FOLDERS), copies, min_size=1, max_size=2)] * 3)


@given(graphs, st.lists(st.sampled_from(FOLDERS), max_size=2), st.lists(st.booleans(), min_size=4, max_size=4))
@settings(max_examples=70)
@pytest.mark.slow
@pytest.mark.long
def test_generated_graphs_load_as_predicted(tmp_path_factory, graph, library_path, linked_versioned):
    root = tmp_path_factory.mktemp("graph")

    def script(number, version):
        (root / "map").write_text(f"{version} {{ global: f{number}; }};")
        return [f"-Wl,--version-script={root / 'map'}"]

    stand_ins = {
        n: library(root / f"link/lib{n}.so", f"int f{n}(void) {{ return 0; }}", *script(n, "V1") * linked_versioned[n])
        for n in (1, 2, 3)
    }
    for number, places in enumerate([{"top": graph[0]}, *graph[1:]]):
        for folder, copy in places.items():
            needs = [n for n in copy["needs"] or [1] * (not number) if n != number]
            uses = {n for n in [*needs[:1], *copy["uses"]] if n != number}
            source = "".join(
                f"int f{n}(void) {'__attribute__((weak))' * copy['weak']}; int u{number}_{n}(void) {{ return f{n}(); }}"
                for n in uses
            )
            source += "" if copy["defines"] == "nothing" else f"int f{number}(void) {{ return 1; }}"
            search = (
                {copy["tag"]: ":".join(f"{'$ORIGIN/..' if copy['origin'] else root}/{f}" for f in copy["folders"])}
                if copy["tag"]
                else {}
            )
            flags = script(number, copy["defines"]) if copy["defines"][0] == "V" else []
            library(
                root / folder / f"lib{number}.so",
                source,
                *flags,
                needs=[stand_ins[n] for n in needs],
                soname=copy["soname"],
                **search,
            )
    agree(root / "top/lib0.so", root, ":".join(str(root / folder) for folder in library_path))


USES = "int own(void); int top(void) { return own(); }"


@pytest.mark.parametrize(
    ("top", "middle", "loads"), [("rpath", None, True), ("runpath", None, False), ("rpath", "runpath", False)]
)
def test_only_rpath_is_inherited(tmp_path, top, middle, loads):
    mid = library(
        tmp_path / "lib/libmid.so",
        USES,
        needs=[library(tmp_path / "lib/libleaf.so")],
        **({middle: "/nowhere"} if middle else {}),
    )
    assert agree(library(tmp_path / "libtop.so", "", needs=[mid], **{top: "$ORIGIN/lib"}), tmp_path) is loads


@pytest.mark.parametrize(("tag", "loads"), [("rpath", True), ("runpath", False)])
def test_ld_library_path_loses_to_rpath_and_beats_runpath(tmp_path, tag, loads):
    library(tmp_path / "old/libdep.so", "int older;")
    top = library(tmp_path / "libtop.so", USES, needs=[library(tmp_path / "new/libdep.so")], **{tag: tmp_path / "new"})
    assert agree(top, tmp_path, str(tmp_path / "old")) is loads


@pytest.mark.parametrize(
    ("first", "loads"), [("script", False), ("foreign", True), ("dangling", True), ("folder", False)]
)
def test_a_bad_candidate_is_skipped_or_fatal(tmp_path, first, loads):
    good = library(tmp_path / "good/libdep.so")
    (bad := tmp_path / "bad/libdep.so").parent.mkdir()
    data = good.read_bytes()
    actions = {
        "script": lambda: bad.write_text(
            "/* a linker script, long enough to hold an ELF header */ GROUP ( libdep.so.1 )"
        ),
        "foreign": lambda: bad.write_bytes(data[:18] + b"\xb7\0" + data[20:]),
        "dangling": lambda: bad.symlink_to("gone"),
        "folder": bad.mkdir,
    }
    actions[first]()
    assert (
        agree(library(tmp_path / "libtop.so", USES, needs=[good], runpath="$ORIGIN/bad:${ORIGIN}/good"), tmp_path)
        is loads
    )


def test_origin_is_the_folder_of_the_link(tmp_path):
    top = library(tmp_path / "real/libtop.so", USES, needs=[library(tmp_path / "real/libdep.so")], runpath="$ORIGIN")
    (tmp_path / "link.so").symlink_to(top)
    assert agree(top, tmp_path) and not agree(tmp_path / "link.so", tmp_path)


@pytest.mark.parametrize(
    ("folder", "runpath"),
    [
        (HOST.lib, "$ORIGIN/$LIB"),
        (HOST.platform, "$ORIGIN/$PLATFORM"),
        (".", "/nowhere:"),
        ("sub", "sub"),
        ("x/glibc-hwcaps/x86-64-v2", "$ORIGIN/x"),
    ],
)
def test_tokens_and_special_folders(tmp_path, folder, runpath):
    assert agree(
        library(tmp_path / "libtop.so", USES, needs=[library(tmp_path / folder / "libdep.so")], runpath=runpath),
        tmp_path,
    )


def test_system_libraries_the_interpreter_and_nodefaultlib(tmp_path):
    source = "double nextafter(double, double); void Py_Initialize(void); double f(double x) { Py_Initialize(); return nextafter(x, 1); }"
    assert agree(library(tmp_path / "libpy.so", source, "-fno-builtin"), tmp_path)
    assert agree(library(tmp_path / "libcxx.so", "", "-Wl,--no-as-needed", "-lstdc++"), tmp_path)
    assert not agree(library(tmp_path / "libnodef.so", "", "-Wl,--no-as-needed,-z,nodefaultlib", "-lstdc++"), tmp_path)


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_a_library_without_section_headers(tmp_path, style):
    dep = library(
        tmp_path / "libdep.so", "__thread int own_state; int own(void) { return 1; }", f"-Wl,--hash-style={style}"
    )
    top = library(
        tmp_path / "libtop.so",
        "extern __thread int own_state; int s(void) { return own_state; }" + USES,
        needs=[dep],
        runpath="$ORIGIN",
    )
    for path in (dep, top):
        data = path.read_bytes()
        path.write_bytes(data[:40] + bytes(8) + data[48:60] + bytes(4) + data[64:])
    assert agree(top, tmp_path)


def test_a_hidden_symbol_and_an_old_hidden_version(tmp_path):
    top = library(tmp_path / "libtop.so", USES, needs=[library(tmp_path / "libdep.so")], runpath="$ORIGIN")
    library(tmp_path / "libdep.so", "int own(void) { return 1; }", "-fvisibility=hidden")
    assert not agree(top, tmp_path)
    (tmp_path / "map").write_text("V1 { }; V2 { };")
    for version, loads in (("V1", True), ("V2", False)):
        library(
            tmp_path / "libdep.so",
            f'int old(void) {{ return 1; }} __asm__(".symver old, own@{version}");',
            f"-Wl,--version-script={tmp_path}/map",
        )
        assert agree(top, tmp_path) is loads


@given(st.data())
@settings(max_examples=300)
def test_a_damaged_library_is_an_event_and_never_a_crash(tmp_path, data):
    if not (tmp_path / "whole.so").exists():
        library(tmp_path / "whole.so", '#include <stdio.h>\nint f(void) { return puts(""); }', runpath="$ORIGIN")
    whole = bytearray((tmp_path / "whole.so").read_bytes())
    places = st.one_of(st.integers(0, 1500), st.integers(11_700, 12_300), st.integers(0, len(whole) - 1))
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), min_size=1, max_size=6)):
        whole[place] = byte
    (tmp_path / "damaged.so").write_bytes(whole)
    load = Process(Disk(HOST), str(tmp_path)).dlopen(str(tmp_path / "damaged.so"))
    assert load.closure or not load.succeeds


def test_an_export_whose_name_is_out_of_bounds_is_an_event(tmp_path):
    library(path := tmp_path / "damaged.so", "int absent(void); int f(void) { return absent(); }")
    assert Process(Disk(HOST), str(tmp_path)).dlopen(str(path)).closure
    with path.open("r+b") as file:
        table = ELFFile(file).get_section_by_name(".dynsym")
        number = [symbol.name for symbol in table.iter_symbols()].index("f")
        file.seek(table["sh_offset"] + number * table["sh_entsize"])
        file.write(b"\xff\xff\xff\0")
    load = Process(Disk(HOST), str(tmp_path)).dlopen(str(path))
    assert not load.succeeds and "damaged" in load.events[0].details[0]


@pytest.mark.parametrize(
    ("target", "runs", "does_not"),
    [
        ("sm_80", [80, 86, 89], [75, 87, 90]),
        ("compute_80", [80, 120], [75]),
        ("sm_90a", [90], [100]),
        ("compute_90a", [90], [100]),
        ("compute_100f", [100, 103], [110, 120]),
        ("sm_120f", [120, 121], [100]),
        ("sm_101", [101, 110], [100, 103]),
        ("lto_90", [], [90]),
    ],
)
def test_which_devices_run_a_target(target, runs, does_not):
    assert [fatbin.runs_on(target, device) for device in runs + does_not] == [True] * len(runs) + [False] * len(
        does_not
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize(
    "flags", [[], ["-Xfatbin=-compress-all"], ["-rdc=true"]], ids=["plain", "compressed", "relocatable"]
)
def test_fatbins_hold_what_nvcc_was_asked_for(tmp_path, flags):
    units = {"a": {"80": "sm_80", "90a": "sm_90a", "100f": "sm_100f", "120": "compute_120"}, "b": {"89": "sm_89"}}
    for name, targets in units.items():
        (tmp_path / f"{name}.cu").write_text(f"__global__ void {name}(int* x) {{ *x = 1; }}")
        codes = [f"-gencode=arch=compute_{arch},code={code}" for arch, code in targets.items()]
        subprocess.run(
            ["nvcc", "-c", "-Xcompiler=-fPIC", *flags, *codes, f"{name}.cu"], cwd=tmp_path, check=True, timeout=300
        )
    path = library(tmp_path / "libkernels.so", "", tmp_path / "a.o", tmp_path / "b.o")
    assert fatbin.containers(Elf(str(path))) == {" ".join(sorted(targets.values())): 1 for targets in units.values()}
    path.write_bytes(path.read_bytes().replace(b"\x50\xed\x55\xba\x01", b"\x50\xed\x55\xba\x02"))
    with pytest.raises(InputError, match="unknown container"):
        fatbin.containers(Elf(str(path)))
