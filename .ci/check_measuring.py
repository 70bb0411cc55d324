"""Runs the commands of the pages on development and performance, at a thousandth of their sizes.

The fuzzer is left out, and so are the two peers that have no package.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

PAGES = ["docs/development.md", "docs/performance.md"]
PRELUDE = """
cargo() { if [[ $1 == run ]]; then "$4" "${@:6}"; fi; }
gufi_dir2index() { :; }
metafusion-bench() {
    if [[ $1 == make-* ]]; then command metafusion-bench "$@"
    else command metafusion-bench "$1" --runs 1 "${@:2}"; fi
}
"""


def shrunk(block: str) -> str:
    block = re.sub(r'--peer ".*"|--gufi index', "", block)
    block = block.replace("/tmp/", "")
    return re.sub(r"\b(\d{3,})000\b", r"\1", block)


def main() -> None:
    built, scratch = Path(sys.argv[1]), Path(sys.argv[2])
    environment = {**os.environ, "PATH": f"{built}:{os.environ['PATH']}"}
    environment.pop("METAFUSION_PEER", None)
    for page in map(Path, PAGES):
        blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
        if not blocks:
            sys.exit(f"{page} has no commands")
        folder = scratch / page.stem
        folder.mkdir()
        script = PRELUDE + "".join(map(shrunk, blocks))
        command = ["bash", "-euo", "pipefail", "-c", script]
        subprocess.run(
            command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True
        )
        print(f"{page}: its commands run")


if __name__ == "__main__":
    main()
