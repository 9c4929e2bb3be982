"""Generated requests, valid and not: none gives a 500, and each answer is as the description says."""

import os
import subprocess
import sys

import attrs
import pytest

from tests.server.helpers import serving
from thinghistory import HistoryParameters
from thinghistory.server.routes import schemas

CONFIG = {
    "consumers": [{"token": "minutes", "things": "*"}],
    "aggregators": [{"name": "up", "entity-id": 0, "data-type": "json"}],
    "playback-target": "up",
}
# A poll waits as long as it is asked to.
SETTINGS = '[parameters]\n"query.timeout" = "0"\n'
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_every_parameter_is_described_and_so_can_be_in_a_query():
    assert set(schemas.PARAMETERS) == set(attrs.fields_dict(HistoryParameters))


@pytest.mark.timeout(3600)
def test_schemathesis(tmp_path):
    """FUZZ_EXAMPLES=500 makes a long run of it."""
    examples = os.environ.get("FUZZ_EXAMPLES")
    effort = (
        ["--max-examples", examples] if examples else ["--max-examples", "12", "--phases", "examples,fuzzing"]
    )
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    with serving(tmp_path / "data", CONFIG) as served:
        served.client.post("/write", content='m x=1,s="a"')
        command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
        command += [f"{served.url}/openapi.json", "--header", f"Authorization: Bearer {served.token}"]
        command += ["--checks", CHECKS, "--seed", "1", "--no-color", *effort]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        answers = served.service.answers
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
    assert min(answers[200], answers[204], answers[400]) > 10
