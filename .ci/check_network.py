"""Runs a worker over TLS across a link between two network namespaces of its own, and breaks things.

Usage: unshare --map-root-user --net python check_network.py PROGRAM SCRATCH
"""

import os
import secrets
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import IO

HERE, THERE = "192.0.2.1", "192.0.2.2"
WORKER = f"{THERE}:7900"
COUNT = ["--format", "csv", "-c", "SELECT count(*) AS n FROM files"]
Process = subprocess.Popen[str]


def run(command: str) -> None:
    subprocess.run(command.split(), check=True, capture_output=True)


def start(*words: str, **variables: str) -> Process:
    environment = os.environ | variables
    pipe = subprocess.PIPE
    return subprocess.Popen(words, env=environment, stdout=pipe, stderr=pipe, text=True)


def make_certificates() -> None:
    key = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for name in ["ca", "other"]:
        run(f"{key} -subj /CN={name} -keyout {name}.key -out {name}.pem")
    run(
        f"{key} -subj /CN=worker -keyout worker.key -out worker.pem -CA ca.pem -CAkey ca.key"
        f" -addext subjectAltName=IP:{THERE} -addext basicConstraints=CA:FALSE"
    )


def start_worker(program: str, mdt: Path) -> Process:
    options = f"--listen 0.0.0.0:7900 --tls-cert worker.pem --tls-key worker.key --root . --mdt {mdt}"
    worker = start("unshare", "--net", program, "worker", *options.split())
    assert worker.stderr and "listening" in worker.stderr.readline()
    run(f"ip link add here type veth peer name there netns {worker.pid}")
    for enter, name, address in [
        ("", "here", HERE),
        (f"nsenter --net --target {worker.pid}", "there", THERE),
    ]:
        run(f"{enter} ip address add {address}/24 dev {name}")
        run(f"{enter} ip link set {name} up")
    return worker


def assert_fails(query: Process, cause: str = "") -> None:
    output, error = query.communicate(timeout=60)
    assert (query.returncode, output) == (1, ""), (output, error)
    assert f"worker {WORKER}: " in error and cause in error, error
    print(error, end="")


def halfway(program: str, name: str) -> tuple[Process, IO[bytes]]:
    """A snapshot whose listing is a pipe, of which the worker has read some."""
    os.mkfifo(name)
    source = ["--workers", WORKER, "--listing", name, "--layout", "size,path"]
    query = start(program, "snapshot", "create", f"{name}.store", *source)
    pipe = open(name, "wb", buffering=0)  # noqa: SIM115
    pipe.write(b"1,/file\n" * 200_000)
    return query, pipe


def is_closed(pipe: IO[bytes]) -> bool:
    try:
        for _ in range(100):
            pipe.write(b"1,/file\n" * 200_000)
            time.sleep(0.05)
    except BrokenPipeError:
        return True
    return False


def check(program: str, worker: Process, paths: int) -> None:
    def count(**variables: str) -> Process:
        return start(program, "--workers", WORKER, *COUNT, **variables)

    assert count().communicate() == (f"n\n{paths}\n", "")
    assert_fails(count(METAFUSION_TOKEN=secrets.token_hex()), "the token is wrong")
    assert_fails(count(METAFUSION_TLS_CA="other.pem"), "certificate")

    query, pipe = halfway(program, "cancelled")
    query.send_signal(signal.SIGINT)
    assert query.wait(timeout=60) == 130 and is_closed(pipe)

    query, pipe = halfway(program, "cut")
    run("ip link set here down")
    assert_fails(query)
    run("ip link set here up")
    pipe.close()

    query, pipe = halfway(program, "killed")
    worker.kill()
    assert_fails(query)
    assert not list(Path().glob("*.store/_delta_log/*"))


def main(program: str, scratch: Path) -> None:
    testdata = Path("testdata").resolve()
    paths = (testdata / "demo-truth.tsv").read_bytes().count(b"\n") - 1
    (scratch / "network").mkdir()
    os.chdir(scratch / "network")
    make_certificates()
    os.environ.update(METAFUSION_TOKEN=secrets.token_hex(), METAFUSION_TLS_CA="ca.pem")
    worker = start_worker(program, testdata / "demo.mdt")
    try:
        check(program, worker, paths)
    finally:
        worker.kill()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
