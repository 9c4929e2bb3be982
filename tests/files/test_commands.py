"""The commands, as a user runs them."""

import csv
import gzip
import io
import json
import os
import pty
import subprocess
import sys
from datetime import UTC, datetime

import polars as pl
import pytest
from click.testing import CliRunner

from thinghistory import Recorder
from thinghistory.cli.main import app
from thinghistory.core.errors import InvalidValueError

LOG = "time,temp,state\n2024-03-14 10:00,20.5,ok\n2024-03-14 11:00,21,ok\n2024-03-16 10:00,-3.25,\n"
MAIN = [sys.executable, "-c", "from thinghistory.cli.main import main; main()"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_a_table(save):
    assert run("summarize", save(LOG), "--window", "1d").stdout == (
        "log: temp\n"
        "time (UTC)    Avg    Min    Max  N   Last\n"
        "2024-03-14  20.75  20.50  21.00  2  21.00\n"
        "2024-03-16  -3.25  -3.25  -3.25  1  -3.25\n"
        "\n"
        "log: state\n"
        "time (UTC)  N  Last\n"
        "2024-03-14  2    ok\n"
    )


def test_csv_and_json_lines(save):
    options = ["summarize", save(LOG), "-w", "1d", "--compute", "avg,n", "--tz", "Europe/Berlin", "-f"]
    assert run(*options, "csv").stdout == (
        "thing,time,end,temp,temp.Avg,temp.N,state,state.N\n"
        "log,2024-03-14T00:00:00+01:00,2024-03-15T00:00:00+01:00,21.0,20.75,2,ok,2\n"
        "log,2024-03-16T00:00:00+01:00,2024-03-17T00:00:00+01:00,-3.25,-3.25,1,,\n"
    )
    assert json.loads(run(*options, "jsonl").stdout.splitlines()[1]) == {
        "sequence": 2,
        "thing": "log",
        "time": "2024-03-16T00:00:00+01:00",
        "end": "2024-03-17T00:00:00+01:00",
        "values": {"temp": -3.25, "temp.Avg": -3.25, "temp.N": 1},
    }


def test_every_aggregate_and_calendar_option(save):
    options = "-w 1w --window-offset 6h --max-hold 1h --meter resetting -p temp -f csv".split()  # noqa: SIM905
    [row] = rows(
        run(
            "summarize",
            save(LOG),
            *options,
            "--compute",
            "avg,min,max,n,sum,std",
            "--compute",
            "first,time_avg,increase",
        ).stdout
    )
    assert row["time"] == "2024-03-11T06:00:00Z"
    found = {key: round(float(cell), 3) for key, cell in row.items() if "." in key}
    expected = {"Avg": 12.75, "Min": -3.25, "Max": 21, "N": 3, "Sum": 38.25, "Std": 13.859, "First": 20.5}
    assert found == {
        f"temp.{key}": each for key, each in (expected | {"TimeAvg": 12.75, "Increase": 0.5}).items()
    }


def test_import_and_read(save, tmp_path):
    path, data = save(LOG), tmp_path / "data"
    assert run("import", data, path).stdout == f"{path}: added 5 values of 'log'\n"
    assert "added 0 values of 'log'; 5 were there already" in run("import", data, path).stdout
    assert run("read", data, "--start", "2024-03-14T11:00").stdout == (
        "log\ntime (UTC)         temp  state\n2024-03-14 11:00   21.0     ok\n2024-03-16 10:00  -3.25\n"
    )
    assert run("read", data, "-w", "1d").stdout == run("summarize", path, "-w", "1d").stdout
    assert (
        len(rows(run("read", data, "--end", "2024-03-14 12:00", "--tz", "+01:00", "-f", "csv").stdout)) == 1
    )
    assert "no value matches" in run("read", data, "--start", "1h").stderr
    with pytest.raises(InvalidValueError, match="no thing matches 'lgo'; the nearest is 'log'"):
        run("read", data, "--things", "lgo")


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_what_read_writes_can_be_summarized(save, tmp_path, ending):
    run("import", tmp_path / "data", save(LOG))
    run("read", tmp_path / "data", "--tz", "Asia/Kolkata", "--output", tmp_path / f"out.{ending}")
    assert run("summarize", tmp_path / f"out.{ending}").stdout == run("summarize", save(LOG)).stdout


def test_keys_and_types_that_come_late(tmp_path):
    with Recorder(tmp_path / "data") as recorder:
        thing = recorder.thing("t")
        thing.extend(range(3000), {"n": range(3000), "^v$": [1.5] * 3000, "*": [True] * 3000})
        thing.update({"n": 0.5, "^v$": "off", "end": [1], "raw": b"\0"}, at=3000)
        recorder.sync()
        last = rows(run("read", tmp_path / "data", "-f", "csv").stdout)[-1]  # beside the writer
    assert last == {
        "thing": "t",
        "time": "1970-01-01T00:50:00Z",
        "n": "0.5",
        "^v$": "off",
        "*": "",
        "[end]": "[1]",
        "raw": "AA==",
    }
    table = pl.read_parquet(run("read", tmp_path / "data", "-f", "parquet").stdout_bytes)
    assert table.row(1) == ("t", datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), 1.0, "1.5", True, None, None)
    assert table.row(-1)[2:] == (0.5, "off", None, "[1]", "AA==")


def test_text_stays_text_in_a_spreadsheet(save):
    path = save("time,=name,v\n2024-03-14,=1+1,-5\n2024-03-15,@SUM(A1),-x\n", "+log.csv")
    found = rows(run("summarize", path, "-w", "1d", "-f", "csv").stdout)
    assert [(row["thing"], row["'=name"], row["v"]) for row in found] == [
        ("'+log", "'=1+1", "-5"),
        ("'+log", "'@SUM(A1)", "'-x"),
    ]


@pytest.mark.parametrize("form", ["table", "csv", "jsonl"])
def test_a_terminal_gets_no_control_codes(save, form):
    path = save("time,\x1b[2Jv\n2024-03-14,1\n2024-03-15,\x1b]0;x\x07\x9b\n")
    ours, theirs = pty.openpty()
    subprocess.run(
        [*MAIN, "summarize", path, "-f", form],
        stdout=theirs,
        check=True,
        env=os.environ | {"PYTHONUTF8": "1"},
    )
    shown = os.read(ours, 65536).decode()
    os.close(ours), os.close(theirs)
    assert (r"\u001b]0;x\u0007\u009b" if form == "jsonl" else r"\x1b]0;x\x07\x9b") in shown
    assert shown.replace("\r\n", "").isprintable()


def test_a_gzipped_pipe_without_pandas_or_pyarrow_in_an_ascii_locale():
    code = "import sys; sys.modules.update(pandas=None, pyarrow=None);" + MAIN[2]
    done = subprocess.run(
        [sys.executable, "-c", code, "summarize", "-"],
        input=gzip.compress(LOG.replace("temp", "°C").encode()),
        capture_output=True,
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    )
    assert done.stderr == b"note: the windows are 1d long; --window sets another length\n"
    assert done.stdout.startswith(b"stdin: \\xb0C\n")


def test_a_mistake_gives_one_message():
    done = subprocess.run([*MAIN, "summarize", "nowhere.csv"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (
        1,
        "",
        "thinghistory: nowhere.csv: there is no such file\n",
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--window soon", "--window must be a duration"),
        ("--compute mode", "--compute has no 'mode'"),
        ("--tz Europe/Berln", "Europe/Berlin"),
        ("--format xml", "--format must be"),
        ("--output out.xlsx", "give --format"),
        ("--output log.csv", "would write over"),
        ("--plot out", "--plot must name"),
        ("--plot nowhere/out.png", "no directory"),
        ("--encoding klingon", "--encoding must name"),
        ("--time-format %Q", "--time-format"),
        ("--thing a --thing-column state", "not both"),
    ],
)
def test_a_wrong_option_is_named(save, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidValueError, match=cause):
        run("summarize", save(LOG), *options.split())
    assert (tmp_path / "log.csv").read_text() == LOG


def test_a_plot_is_saved(save, tmp_path):
    run("summarize", save(LOG.replace("temp", "$\\x$ 温度")), "--plot", tmp_path / "out.png")
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
