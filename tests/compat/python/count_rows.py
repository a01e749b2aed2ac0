"""count_rows.py LIST CONDITION...: DuckDB's count of the rows that meet each, in the listed files."""

import sys
from pathlib import Path

import duckdb

files = Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()
# It would otherwise download an extension that it lacks.
database = duckdb.connect(config={"autoinstall_known_extensions": False})
for condition in sys.argv[2:]:
    query = f"SELECT count(*) FROM read_parquet(?) WHERE {condition}"
    print(database.execute(query, [files]).fetchone()[0])
