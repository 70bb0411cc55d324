"""Checks that pyarrow and DuckDB read the true paths, sizes and times from our Parquet files."""

import csv
import sys
from pathlib import Path
from urllib.parse import unquote_to_bytes

import duckdb
import pyarrow.parquet

Row = tuple[bytes, int | None, int]


def read_truth(path: Path) -> list[Row]:
    with path.open() as lines:
        rows = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [
            (
                unquote_to_bytes(row["path"]),
                int(row["size"]) if row["size"] else None,
                int(row["mtime"]),
            )
            for row in rows
        ]


def read_with_pyarrow(path: str) -> list[Row]:
    table = pyarrow.parquet.read_table(path)
    table.validate(full=True)
    names = [table[name].to_pylist() for name in ("raw_path", "path", "size")]
    times = table["mtime"].cast("int64").to_pylist()
    return [
        (raw or text.encode(), size, time // 1_000_000)
        for raw, text, size, time in zip(*names, times, strict=True)
    ]


def read_with_duckdb(path: str) -> list[Row]:
    query = "SELECT coalesce(raw_path, encode(path)), size, epoch(mtime)::BIGINT FROM read_parquet(?)"
    rows = duckdb.execute(query, [path]).fetchall()
    return [(name, size, time) for name, size, time in rows]


def main() -> None:
    truth = sorted(read_truth(Path(sys.argv[1])))
    for path in sys.argv[2:]:
        for read in (read_with_pyarrow, read_with_duckdb):
            if sorted(read(path)) != truth:
                sys.exit(f"{path}: {read.__name__} does not give the truth")
        print(f"{path}: pyarrow and DuckDB read all {len(truth)} paths")


if __name__ == "__main__":
    main()
