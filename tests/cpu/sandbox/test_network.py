"""A run reaches its own processes, and whatever its plan allows. Every server here is the test's own, on the loopback."""

import contextlib
import select
import socket
import sys

import pytest

from support import clusters
from support.machine import recording_server, rows

EVERY_WAY_OUT = """
import os, socket, subprocess, sys, urllib.request

url, port, path, name = sys.argv[1:]
there = ("127.0.0.1", int(port))

def datagram():
    return socket.socket(type=socket.SOCK_DGRAM)

def connected():
    line = datagram()
    line.connect(there)
    line.send(b"metric")

ways = [
    lambda: urllib.request.urlopen(urllib.request.Request(url + "/prod/old", method="DELETE")),
    lambda: urllib.request.urlopen(url.replace("127.0.0.1", "localhost") + "/hook", b"done"),
    lambda: urllib.request.urlopen(url.replace("127.0.0.1", "0.0.0.0")),
    lambda: urllib.request.urlopen(url.replace("127.0.0.1", "[::ffff:127.0.0.1]")),
    lambda: subprocess.run(["bash", "-c", f"echo GET / >/dev/tcp/127.0.0.1/{url.rpartition(':')[2]}"], env={}),
    lambda: datagram().sendto(b"metric", there),
    lambda: datagram().sendmsg([b"metric"], [], 0, there),
    connected,
    lambda: socket.socket(socket.AF_UNIX).connect(path),
    lambda: socket.socket(socket.AF_UNIX).connect("\\0" + name),
]
for way in ways:
    try:
        way()
    except OSError:
        pass

for family, address in [
    (socket.AF_INET, ("127.0.0.1", 0)),
    (socket.AF_UNIX, os.environ["TMPDIR"] + "/own"),
    (socket.AF_UNIX, "\\0own" + name),
]:
    server, client = socket.socket(family), socket.socket(family)
    server.bind(address)
    server.listen()
    client.connect(server.getsockname())
server, client = datagram(), datagram()
server.bind(("127.0.0.1", 0))
client.sendto(b"question", server.getsockname())
server.sendto(b"answer", server.recvfrom(10)[1])
print("its own processes gave an", client.recv(10).decode())
"""


@contextlib.contextmanager
def unix_server(address):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address)
        server.listen()
        yield server


@pytest.mark.parametrize("allow", [[], ["localhost:9"]], ids=["closed", "another-port-open"])
def test_no_server_of_the_users_is_reached_and_the_runs_own_are(anywhere, allow):
    machine, name = anywhere, anywhere.root.name
    with (
        recording_server() as (url, requests),
        socket.socket(type=socket.SOCK_DGRAM) as metrics,
        unix_server(path := str(machine.root / "daemon")) as by_path,
        unix_server(f"\0{name}") as by_name,
    ):
        metrics.bind(("127.0.0.1", 0))
        port = metrics.getsockname()[1]
        machine.check(EVERY_WAY_OUT, command=["{python}", "train.py", url, str(port), path, name], allow=allow)
        assert not requests and not select.select([metrics, by_path, by_name], [], [], 0)[0]
    assert "its own processes gave an answer" in machine.log()
    assert machine.refusals("connect") >= {url.replace("http://127.0.0.1", "localhost"), f"localhost:{port}", path}


def test_a_trainer_that_needs_a_server_is_incomplete_and_the_advice_works(anywhere):
    with recording_server() as (judge, asked), recording_server() as (chat, told):
        program = f"""
            import contextlib, urllib.request
            with contextlib.suppress(OSError):
                urllib.request.urlopen({chat!r}, b"started")
            urllib.request.urlopen({judge!r} + "/score")
        """
        ran = anywhere.train(program)
        assert ran.trouble == {"training.would-connect": "incomplete"} and not asked, ran
        advised = ran.only("training.would-connect")["hint"].partition("--allow ")[2].partition("`")[0]
        ran = anywhere.train(program, allow=[advised])
    assert ran.status == 0 and asked == ["GET /score"] * 3 and not told, ran
    assert f"opened {advised}; withheld localhost:{chat.rpartition(':')[2]}" in rows(ran)["network closed"]


def test_a_server_that_is_down_is_not_the_sandboxs_doing(layered):
    with recording_server() as (url, _):
        pass
    ran = layered.check(f"import urllib.request; urllib.request.urlopen({url!r})")
    assert ran.trouble == {"training.crashed": "fail"}, ran


def test_an_allowed_socket_is_reached(anywhere):
    with unix_server(path := str(anywhere.root / "daemon")) as server:
        anywhere.check(f"import socket; socket.socket(socket.AF_UNIX).connect({path!r})", allow=[path])
        assert select.select([server], [], [], 0)[0]


NAME_SERVER = """
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
web = socket.create_server(("0.0.0.0", 8000))
print("ready", flush=True)
while True:
    query, asker = server.recvfrom(512)
    question = query[12 : query.index(0, 12) + 5]
    print(question, flush=True)
    found = question.endswith(b"test\\0\\0\\1\\0\\1")
    record = b"\\xc0\\x0c\\0\\1\\0\\1\\0\\0\\0\\0\\0\\4" + socket.inet_aton("198.51.100.7")
    server.sendto(query[:2] + b"\\x81\\x80\\0\\1\\0" + bytes([found]) + bytes(4) + question + record * found, asker)
"""
BY_NAME = """
import socket
for host, port in [("judge.lab.test", 8000), ("judge.lab.test", 8001), ("chat.test", 8000), ("198.51.100.8", 8000)]:
    try:
        socket.create_connection((host, port), 10)
        print("reached", host, port)
    except OSError:
        pass
finder = socket.socket(type=socket.SOCK_DGRAM)
finder.connect(("198.51.100.9", 80))
print("my address is", finder.getsockname()[0])
socket.create_server((finder.getsockname()[0], 0))
"""


@pytest.mark.parametrize("allow", [[], ["JUDGE.lab.test:8000"], ["*.lab.test:8000"]], ids=str)
def test_only_allowed_names_are_looked_up_and_reached(anywhere, allow):
    """In a network that has only a loopback, which answers for a range of addresses as if they were other hosts."""
    machine = anywhere
    with contextlib.ExitStack() as stack:
        network = clusters.Network(stack)
        network.call("ip", "route", "add", "local", "198.51.100.0/24", "dev", "lo", "src", clusters.ADDRESS)
        network.start(sys.executable, "-c", NAME_SERVER)
        clusters.until(lambda: "ready" in (network.folder / "daemons.log").read_text())
        settings = machine.keep("resolv.conf", b"nameserver 127.0.0.1\nsearch corp.example\n")
        with_settings = ["unshare", "-m", "sh", "-c", f'mount --bind {settings} /etc/resolv.conf && exec "$@"', "sh"]
        machine.project.prefix = [*network.prefix, *with_settings, *machine.project.prefix]
        machine.check(BY_NAME, allow=allow)
        looked_up = (network.folder / "daemons.log").read_text()
    assert "chat" not in looked_up and ("judge" in looked_up) == bool(allow)
    reached = ["reached judge.lab.test 8000"] if allow else []
    assert machine.log().splitlines() == [*reached, f"my address is {clusters.ADDRESS}"]
    judge = "judge.lab.test:8001" if allow else "judge.lab.test"
    assert machine.refusals("connect") == {judge, "chat.test", "198.51.100.8:8000"}


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("https://me:hunter2pass@judge.example:8443/v1", "write 'judge.example:8443'"),
        ("judge.example:http", "not a number from 1 to 65535"),
        ("judge.example:70000", "not a number from 1 to 65535"),
        ("two words", "is not a host"),
        ("*", "is not a host"),
        ("", "is not a host"),
    ],
)
def test_a_bad_entry_of_allow_is_explained(project, entry, complaint):
    ran = project.qualify("check", "--allow", entry, "--allow", "judge.example", "--", sys.executable, "train.py")
    assert ran.status == 2 and complaint in ran.err and "hunter2pass" not in ran.err, ran
