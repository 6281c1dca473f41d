"""A job's half of the conversation, spoken by hand."""

import io
import zipfile

from theotune_service.storage import attempts, experiments

SPEC = {"task": {"name": "digits", "epochs": 3}, "optimizers": {"adam": {"lr": [0.1, 0.01]}}}
FACTS = {
    "metric": "accuracy",
    "direction": "maximize",
    "examples": {"train": 8, "validation": 4, "test": 4},
    "fingerprint": "data-1",
    "parameters": 10,
    "device": "cpu",
    "precision": "float32",
    "software": "code-1",
    "pack_size": 4,
    "cheap": True,
}


def archive(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as code:
        for name, text in files.items():
            code.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def progress(trial, scores, state="completed", first=1, **more):
    epochs = [
        {"epoch": epoch, "train_loss": 1 / epoch, "validation": score, "validation_loss": 0.5, "lr": 0.1}
        for epoch, score in enumerate(scores, first)
    ]
    done = first + len(scores) - 1
    outcome = {"epochs_done": done, "epochs_spent": done, "validation": max(s or 0 for s in scores)}
    return {"id": trial["id"], "state": state, "epochs": epochs, "validation_loss": 0.5, **outcome, **more}


class Job:
    def __init__(self, service, api, spec=SPEC, code=None, facts=None):
        self.service, self.api = service, api
        params = {"code": api.post("/code", content=archive(code)).json()["id"]} if code else {}
        self.id = api.post("/experiments", json=spec, params=params).raise_for_status().json()["id"]
        self.start()
        self.call("PUT", "/facts", json=FACTS | (facts or {})).raise_for_status()

    def start(self):
        with self.service.database.transaction(write=True) as db:
            experiments.move(db, self.id, "running")
            self.attempt, self.code = attempts.create(db, self.id, cpus=1, gpus=0, slots=1)
        self.credential = f"credential-of-{self.attempt.id}"
        self.call(
            "POST", "/login", json={"code": self.code, "credential": self.credential}
        ).raise_for_status()

    def call(self, method, path, **options):
        headers = {"Authorization": f"Bearer {self.credential}"}
        return self.api.request(method, f"http://testserver/job{path}", headers=headers, **options)

    def declare(self, rates=(0.1, 0.01), optimizer="adam", seed=0, phase="search"):
        wanted = [
            {"optimizer": optimizer, "setting": number, "params": {"lr": lr}, "seed": seed, "phase": phase}
            for number, lr in enumerate(rates)
        ]
        return self.call("POST", "/trials", json=wanted).raise_for_status().json()

    def report(self, *updates, **more):
        return self.call("POST", "/report", json={"updates": updates, **more})

    def trials(self):
        return self.api.get(f"/experiments/{self.id}/trials").json()["items"]

    def experiment(self):
        return self.api.get(f"/experiments/{self.id}").json()
