"""Prints some columns of one version of a Delta table, as the deltalake package reads them.

A filter on time is applied too, so that the statistics of the files are put to use.
"""

import datetime
import json
import os
import sys

import deltalake
import pyarrow.dataset

SINCE = datetime.datetime(1800, 1, 1, tzinfo=datetime.UTC)


def main() -> None:
    table = deltalake.DeltaTable(sys.argv[1], version=int(sys.argv[2]))
    since = pyarrow.dataset.field("mtime") > SINCE
    rows = table.to_pyarrow_dataset().to_table(filter=since).sort_by("path")
    columns = rows.select(["path", "fid", "size"])
    columns = columns.append_column("mtime", rows["mtime"].cast("int64"))
    json.dump(columns.to_pylist(), sys.stdout)
    # A thread of pyarrow can abort the interpreter as that shuts down.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
