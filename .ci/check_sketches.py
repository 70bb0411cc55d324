"""Checks that Apache DataSketches reads the KLL and t-Digest sketches that the program stores."""

import struct
import subprocess
import sys
import zlib
from pathlib import Path

import datasketches
import pyarrow.parquet

SKETCH_START = 80
READERS = {
    "kll": datasketches.kll_doubles_sketch,
    "td": datasketches.tdigest_double,
}


def main() -> None:
    program, path = sys.argv[1], Path(sys.argv[2]) / "sketches.parquet"
    query = "SELECT kll_sketch(value) AS kll, td_sketch(value) AS td FROM range(100000)"
    subprocess.run([program, "-c", f"COPY ({query}) TO '{path}'"], check=True)
    (row,) = pyarrow.parquet.read_table(path).to_pylist()
    for kind, reader in READERS.items():
        stored = row[kind]["bytes"]
        if struct.pack("<I", zlib.crc32(stored[:-4])) != stored[-4:]:
            sys.exit(f"{kind}: the checksum is not a CRC-32")
        answer = reader.deserialize(stored[SKETCH_START:-4]).get_quantile(0.9)
        if abs(answer - 90_000) > 1_500:
            sys.exit(f"{kind}: DataSketches gives {answer} for 90,000")
        print(f"{kind}: DataSketches reads it")


if __name__ == "__main__":
    main()
