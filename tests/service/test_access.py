import re

from tests.service.jobs import SPEC

ROOT = "http://testserver"
PUBLIC = {"/healthz", "/readyz"}
MLFLOW = [
    ("GET", "/mlflow"),
    ("GET", "/mlflow/"),
    ("GET", "/mlflow/get-artifact"),
    ("GET", "/mlflow/ajax-api/2.0/mlflow/runs/get"),
    ("POST", "/mlflow/ajax-api/2.0/mlflow/runs/set-tag"),
    ("POST", "/mlflow/api/2.0/mlflow/runs/delete"),
    ("DELETE", "/mlflow/api/2.0/mlflow-artifacts/artifacts/x"),
]


def routes(api):
    """Every method and path of the application, whether it is in the OpenAPI schema or not."""
    from fastapi.routing import iter_route_contexts

    found = [
        (method, re.sub(r"\{.*?\}", "1", route.path))
        for route in iter_route_contexts(api.app.routes)
        for method in (route.methods or ())
        if route.path not in PUBLIC and not route.path.startswith(("/docs", "/openapi.json", "/login"))
    ]
    assert len(found) > 45
    return found + MLFLOW


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def test_no_route_opens_without_a_valid_token(api):
    revoked = api.post("/tokens", params={"name": "gone"}).json()["token"]
    assert api.get("/experiments", headers=bearer(revoked)).status_code == 200
    api.delete("/tokens/gone").raise_for_status()
    del api.headers["Authorization"]
    for headers in ({}, bearer(revoked), {"Cookie": f"theotune={revoked}"}):
        for method, path in routes(api):
            assert api.request(method, ROOT + path, headers=headers).status_code == 401, (method, path)
    assert api.get(f"{ROOT}/login", params={"token": revoked}).status_code == 401


def test_a_read_only_token_changes_nothing(api):
    reader = bearer(api.post("/tokens", params={"name": "reader", "write": False}).json()["token"])
    for method, path in routes(api):
        status = api.request(method, ROOT + path, headers=reader, follow_redirects=False).status_code
        if path.startswith("/job/"):
            assert status == 401, path
        elif method not in ("GET", "HEAD") or path in ("/api/v1/tokens", "/mlflow/1"):
            assert status == 403, (method, path)
        else:
            assert status not in (401, 403), path


def test_an_experiment_records_its_submitter_and_tokens_are_stored_hashed(service, api):
    secret = api.post("/tokens", params={"name": "ada"}).json()["token"]
    assert api.post("/experiments", json=SPEC, headers=bearer(secret)).json()["owner"] == "ada"
    assert api.post("/tokens", params={"name": "eve"}, headers=bearer(secret)).status_code == 403
    with service.database.transaction() as db:
        assert secret not in str(db.exec_driver_sql("SELECT * FROM tokens").all())


def test_the_login_cookie_serves_only_our_own_pages(api):
    secret = api.headers.pop("Authorization").removeprefix("Bearer ")
    reply = api.get(f"{ROOT}/login", params={"token": secret}, follow_redirects=False)
    assert reply.headers["location"] == "/"
    assert "httponly" in reply.headers["set-cookie"].lower()
    assert api.get("/experiments").status_code == 200
    for headers, status in [
        ({"Origin": ROOT}, 201),
        ({"Origin": f"{ROOT}:3000", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "null"}, 403),
        ({}, 403),
    ]:
        assert api.post("/experiments", json=SPEC, headers=headers).status_code == status


def test_mlflow_routes_that_run_or_read_anything_stay_shut(api):
    for method, path in [
        ("GET", "ajax-api/3.0/mlflow/assistant/config"),
        ("POST", "ajax-api/3.0/mlflow/assistant/message"),
        ("GET", "static-files/%2e%2e/ajax-api/3.0/mlflow/assistant/config"),
        ("POST", "api/2.0/mlflow/experiments/create"),
        ("POST", "api/2.0/mlflow/webhooks"),
    ]:
        assert api.request(method, f"{ROOT}/mlflow/{path}").status_code == 403, path
