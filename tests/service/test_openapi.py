"""Schemathesis against our own OpenAPI document: no server error, and no reply off its schema."""

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.service.jobs import SPEC, Job, progress

schemathesis.serializer.alias("application/zip", "application/octet-stream")

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/theotune.db"


@pytest.fixture
def known(service, api):
    """Real ids, without which nearly every request would end in a 404."""
    job = Job(service, api, SPEC | {"group": "g", "confirm": {"top": 1, "seeds": 1}})
    first, second = job.declare()
    confirmed = job.declare((0.1,), seed=1000, phase="confirm")[0]
    job.call("PUT", f"/trials/{confirmed['id']}/model", content=b"weights")
    diverged = progress(second, [None], "diverged", validation=None)
    job.report(
        progress(first, [0.5, 0.6, 0.7]),
        diverged,
        progress(confirmed, [0.5] * 3, test=0.5),
        ending="succeeded",
    )
    return {
        "experiments": job.id,
        "trials": confirmed["id"],
        "groups": "g",
        "leaderboards": job.experiment()["comparison"],
    }


def test_replies_keep_to_the_schema(api, known):
    document = schemathesis.openapi.from_asgi("/openapi.json", api.app)
    headers = {"Authorization": api.headers["Authorization"]}
    # Without Ray, /readyz rightly answers 503.
    operations = [found.ok() for found in document.exclude(path="/readyz").get_all_operations()]
    assert len(operations) > 25
    for operation in operations:

        @given(st.one_of(*(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)))
        @settings(max_examples=20, suppress_health_check=list(HealthCheck))
        def conforms(case):
            case.call_and_validate(headers=headers, checks=CHECKS)
            if case.method == "GET" and case.path_parameters:
                case.path_parameters = dict.fromkeys(case.path_parameters, known[case.path.split("/")[3]])
                case.call_and_validate(headers=headers, checks=CHECKS)

        conforms()
