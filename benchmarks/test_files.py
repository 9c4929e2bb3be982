"""`summarize` beside pandas, each as a whole process; `import`; memory; and parsing line protocol."""

import io
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest

from thinghistory.formats.influx import line_protocol

OURS = [sys.executable, "-c", "from thinghistory.cli.main import main; main()"]
READ_CSV = 'read_csv(sys.argv[1], parse_dates=["time"], index_col="time")'
PANDAS = f"""
import sys, pandas
frame = pandas.{READ_CSV}
result = frame.resample("1h").agg(["mean", "min", "max", "count", "last"])
result.columns = map(".".join, result.columns)
result.to_csv(sys.stdout)
"""
# A child starts with its parent's peak, so a small process stands between.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""
SHAPES = {"10 columns": (10, 2, False), "1 column": (1, 8, False), "10 columns, shuffled": (10, 2, True)}
FORMS = {  # how each is written, and how pandas reads it
    "CSV with semicolons, decimal commas and CRLF": (
        lambda frame, path: frame.write_csv(path, separator=";", decimal_comma=True, line_terminator="\r\n"),
        READ_CSV[:-1] + ', sep=";", decimal=",")',
    ),
    "JSON Lines": (
        pl.DataFrame.write_ndjson,
        'read_json(sys.argv[1], lines=True, engine="pyarrow").set_index("time")',
    ),
    "Parquet": (
        lambda frame, path: frame.with_columns(pl.col("time").str.to_datetime()).write_parquet(path),
        'read_parquet(sys.argv[1]).set_index("time")',
    ),
}


@pytest.fixture(autouse=True)
def bytecode(monkeypatch, tmp_path_factory):
    """Both sides start from compiled modules, as after `pip install`."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))


def write_log(path, megabytes, columns=10, decimals=2, shuffled=False):
    """A row a second. Returns the number of values."""
    rng = np.random.default_rng(1)
    count = megabytes * 10**6 // (20 + columns * (decimals + 3.9))
    seconds = rng.permutation(int(count)) if shuffled else np.arange(int(count))
    with path.open("wb") as file:
        for part in np.array_split(seconds, megabytes // 20 + 1):
            values = {f"p{n}": rng.normal(50, 5, len(part)).round(decimals) for n in range(columns)}
            frame = pl.DataFrame({"time": (1_700_000_000_000 + 1000 * part).astype("M8[ms]"), **values})
            frame.write_csv(file, include_header=not file.tell(), datetime_format="%F %T")
    return len(seconds) * columns


def summarize(path):
    return [*OURS, "summarize", str(path), "--window", "1h", "--format", "csv"]


def assert_equal(ours, theirs):
    ours, theirs = pl.read_csv(io.BytesIO(ours)), pl.read_csv(io.BytesIO(theirs))
    for key, name in {".Avg": "mean", ".Min": "min", ".Max": "max", ".N": "count", "": "last"}.items():
        np.testing.assert_allclose(ours[f"p0{key}"], theirs[f"p0.{name}"], rtol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_summarize(race, tmp_path, shape):
    path = tmp_path / "log.csv"
    count = write_log(path, 100, *SHAPES[shape])
    ours, [theirs] = race(
        f"`summarize` of a 100 MB CSV, {shape}",
        lambda: subprocess.check_output(summarize(path)),
        {"pandas": lambda: subprocess.check_output([sys.executable, "-c", PANDAS, path])},
        count=count,
        target="2x",
    )
    path.unlink()
    assert_equal(ours, theirs)


@pytest.mark.parametrize("form", FORMS)
def test_other_forms(race, tmp_path, form):
    path = tmp_path / "log"
    count = write_log(path, 50)
    write, reading = FORMS[form]
    write(pl.read_csv(path.read_bytes()), path)
    script = PANDAS.replace(READ_CSV, reading)
    ours, [theirs] = race(
        f"`summarize` of {count // 10**6}M values as {form}",
        lambda: subprocess.check_output(summarize(path)),
        {"pandas": lambda: subprocess.check_output([sys.executable, "-c", script, path])},
        count=count,
        target="",
    )
    assert_equal(ours, theirs)


def test_ten_times_the_input(report, tmp_path):
    times = {"summarize": [], "import": [], "import again": []}
    for megabytes in 1, 10, 100:
        path = tmp_path / f"{megabytes}.csv"
        count = write_log(path, megabytes)
        importing = [*OURS, "import", tmp_path / str(megabytes), path]
        subprocess.check_output(summarize(path))  # leaves the bytecode
        printed = {}
        for work, command in zip(times, (summarize(path), importing, importing), strict=True):
            began = time.perf_counter()
            printed[work] = subprocess.check_output(command, text=True)
            times[work].append(f"{time.perf_counter() - began:.2f} s")
        assert f"added {count:,} values" in printed["import"]
        assert "added 0 values" in printed["import again"]
    for work, taken in times.items():
        report(f"{work}: a CSV of 1, 10 and 100 MB", ", ".join(taken), "12 times at most")


def test_memory_of_summarize(report, tmp_path):
    path, peaks = tmp_path / "log.csv", []
    for megabytes in 100, 300, 1000:
        count = write_log(path, megabytes)
        done = subprocess.run([sys.executable, "-c", PEAK, *summarize(path)], capture_output=True, check=True)
        assert pl.read_csv(done.stdout)["p0.N"].sum() * 10 == count
        peaks.append(f"{int(done.stderr) // 1024} MB at {megabytes:,} MB")
    path.unlink()
    report("peak memory of `summarize`", ", ".join(peaks), "flat")


def test_line_protocol(benchmark, report):
    values = np.random.default_rng(1).normal(50, 5, (5000, 10)).round(2)
    fields = (",".join(f"p{n}={value}" for n, value in enumerate(row)) for row in values)
    data = "".join(f"m,thing=t{n % 10} {each} {17 * 10**17 + n}\n" for n, each in enumerate(fields)).encode()
    [rows] = benchmark(line_protocol.parse, data)
    np.testing.assert_array_equal(np.transpose(list(rows.columns.values())), values)
    report("parsing 5,000 lines of line protocol", f"{values.size / benchmark.stats.stats.min:,.0f} values/s")
