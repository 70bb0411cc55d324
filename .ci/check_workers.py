"""Compares workers with one process, on MDTs so large that they ask each other in bulk.

Usage: python check_workers.py FOLDER_OF_PROGRAMS SCRATCH
"""

import os
import secrets
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

QUERY = "SELECT path, fid, nlink, size, mtime, is_primary FROM files"


def main(built: Path, images: Path) -> None:
    program, recipe = built / "metafusion", "--inodes 400000 --mdts 3 --shape links"
    create = [f"{built}/metafusion-mkmdt", "create", str(images), "--no-truth"]
    subprocess.run(create + recipe.split(), check=True, capture_output=True)
    mdts = sorted(map(str, images.glob("mdt*")))
    os.environ["METAFUSION_TOKEN"] = secrets.token_hex()

    def rows(*source: str) -> list[bytes]:
        words = [str(program), "--format", "ndjson", "-c", QUERY, *source]
        return sorted(subprocess.check_output(words).splitlines())

    with ExitStack() as workers:
        addresses = []
        for mdt in mdts:
            words = [str(program), "worker", "--listen", "127.0.0.1:0", "--mdt", mdt]
            worker = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
            workers.callback(worker.kill)
            assert worker.stderr
            addresses.append(worker.stderr.readline().split()[-1])
        remote = rows("--workers", ",".join(addresses))
    assert len(remote) > 400_000 and remote == rows("--mdt", *mdts)
    print(f"workers give the same {len(remote)} rows")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) / "workers")
