"""Flattens or converts a counter file with another tool, for the benchmarks.

usage: rivals.py {polars,duckdb}-{flatten,convert} IN OUT
       rivals.py original-flatten IN OUT PATH/TO/omniperf_utils.py

Each job is the fastest of the forms that were tried, and is spared what
gpuagent must do: it is told the number of XCDs, may rely on the order of the
rows, and validates nothing.
"""

import csv
import sys

XCDS, CHANNELS = 8, 16


def first_rows(path, count):
    with open(path, newline="") as file:
        return [row for _, row in zip(range(count), csv.reader(file))]


def flatten_columns(path):
    """Returns the identity columns, and (counter, XCD, new name) for the rest."""
    header = first_rows(path, 1)[0]
    split = header.index("XCC_Index")
    widened = []
    for xcd in range(XCDS):
        for name in header[split + 1 :]:
            base, channel = name[:-1].split("[")
            widened.append((name, xcd, f"{base}[{CHANNELS * xcd + int(channel)}]"))
    return header[:split], widened


def convert_columns(path):
    """Returns the identity columns, and the counters."""
    header, *rows = first_rows(path, 1000)
    at = header.index("Counter_Name")
    return [c for c in header if not c.startswith("Counter_")], sorted({row[at] for row in rows})


def polars_flatten(source, target):
    import polars as pl

    identity, widened = flatten_columns(source)
    rows = pl.read_csv(source).drop_nulls("Dispatch_ID")
    parts = rows.partition_by("XCC_Index", as_dict=True)
    columns = parts[(0,)].select(identity).get_columns()
    columns += [parts[(xcd,)][name].cast(pl.Int64).alias(new) for name, xcd, new in widened]
    pl.DataFrame(columns).write_csv(target)


def duckdb_flatten(source, target):
    import duckdb

    identity, widened = flatten_columns(source)
    columns = [f'x0."{c}"' for c in identity] + [f'x{xcd}."{name}"::BIGINT "{new}"' for name, xcd, new in widened]
    parts = [f"(FROM rows WHERE XCC_Index = {xcd}) x{xcd}" for xcd in range(XCDS)]
    duckdb.sql(f"CREATE TABLE rows AS FROM read_csv('{source}')")
    duckdb.sql(f"COPY (SELECT {','.join(columns)} FROM {' POSITIONAL JOIN '.join(parts)}) TO '{target}'")


def polars_convert(source, target):
    import polars as pl

    identity, _ = convert_columns(source)
    rows = pl.read_csv(source)
    key = ["Process_Id", "Dispatch_Id"]
    values = rows.pivot("Counter_Name", index=key, values="Counter_Value")
    rows.select(identity).unique(key, maintain_order=True).join(values, on=key).write_csv(target)


def duckdb_convert(source, target):
    import duckdb

    identity, counters = convert_columns(source)
    names = ",".join(f"'{name}'" for name in counters)
    duckdb.sql(
        f"COPY (PIVOT read_csv('{source}') ON Counter_Name IN ({names}) USING first(Counter_Value) "
        f"GROUP BY {','.join(identity)}) TO '{target}'"
    )


def original_flatten(source, target, original):
    import runpy
    import types

    sys.modules["config"] = types.ModuleType("config")
    flatten = runpy.run_path(original)["flatten_tcc_info_across_xcds"]
    flatten(source, XCDS, CHANNELS).to_csv(target, index=False)


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")](*sys.argv[2:])
