"""Reads Iceberg tables. Takes an engine, the lines that `alluvion table describe` gives it, and questions.

A question is TABLE:CONDITION, and its answer is one line with a JSON array of rows.
With the engine "sql", DuckDB runs the lines, and the rows of the last are printed.
"""

import base64
import importlib.resources
import json
import os
import sys


def duckdb_after(lines):
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ["avro", "httpfs", "iceberg"]:
        folder = importlib.resources.files(f"duckdb_extension_{name}") / "extensions"
        connection.execute(f"LOAD '{folder}/v{duckdb.__version__}/{name}.duckdb_extension'")
    if endpoint := os.environ.get("AWS_ENDPOINT"):
        connection.execute(
            "CREATE SECRET (TYPE s3, KEY_ID ?, SECRET ?, ENDPOINT ?, URL_STYLE path, USE_SSL false)",
            [
                os.environ["AWS_ACCESS_KEY_ID"],
                os.environ["AWS_SECRET_ACCESS_KEY"],
                endpoint.removeprefix("http://"),
            ],
        )
    return connection.execute(lines)


def with_duckdb(lines, questions):
    connection = duckdb_after(lines)
    for table, condition in questions:
        yield connection.execute(
            f'SELECT * FROM lake.alluvion."{table}" WHERE {condition}'
        ).to_arrow_table()


def with_pyiceberg(lines, questions):
    if endpoint := os.environ.get("AWS_ENDPOINT"):
        os.environ["PYICEBERG_CATALOG__LAKE__S3__ENDPOINT"] = endpoint
        os.environ["PYICEBERG_CATALOG__LAKE__S3__REGION"] = os.environ["AWS_REGION"]
    names = {"print": lambda _: None}
    exec(lines, names)  # noqa: S102
    assert set(names["lake"].list_tables("alluvion")) >= {("alluvion", it) for it, _ in questions}
    for table, condition in questions:
        yield names["lake"].load_table(("alluvion", table)).scan(row_filter=condition).to_arrow()


def as_json(value):
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


engine, lines, *questions = sys.argv[1:]
if engine == "sql":
    for row in duckdb_after(lines).fetchall():
        print(*row)
else:
    read = {"duckdb": with_duckdb, "pyiceberg": with_pyiceberg}[engine]
    for rows in read(lines, [question.split(":", 1) for question in questions]):
        print(json.dumps(rows.to_pylist(maps_as_pydicts="strict"), default=as_json))
