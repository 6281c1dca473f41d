"""How this service is set up."""

import os
from dataclasses import dataclass
from pathlib import Path

from theotune_spaces import folders

HOME_DATABASE = "theotune.db"


@dataclass(frozen=True)
class Settings:
    home: Path
    database_url: str
    ray_address: str | None = None
    """Ray's dashboard. Without one, the service starts a Ray of its own."""
    ray_token: str | None = None
    worker_url: str | None = None
    """This service's address as Ray's nodes see it."""
    standby: bool = False
    """Keep a job warm while nothing runs. It holds resources, so the cluster should be ours alone."""
    whole_queue: bool = True
    """Train whatever is queued. The service that a command starts trains that command's experiment alone."""
    mlflow_uri: str | None = None
    """An MLflow server. Without one, the service keeps MLflow's store in its home."""
    mlflow_proxied: bool = False
    """Whether that server's address ends in /mlflow and its UI is served through this service."""

    @classmethod
    def from_environment(cls) -> "Settings":
        home, env = folders.home(), os.environ
        ray_address, token_path = env.get("THEOTUNE_RAY_ADDRESS") or None, env.get("RAY_AUTH_TOKEN_PATH")
        return cls(
            home=home,
            database_url=env.get("THEOTUNE_DATABASE_URL") or sqlite_url(home / HOME_DATABASE),
            ray_address=ray_address,
            ray_token=Path(token_path).read_text().strip() if token_path else env.get("RAY_AUTH_TOKEN"),
            worker_url=env.get("THEOTUNE_WORKER_URL") or None,
            standby=env.get("THEOTUNE_STANDBY", "0" if ray_address else "1") == "1",
            mlflow_uri=env.get("MLFLOW_TRACKING_URI") or None,
            mlflow_proxied=env.get("THEOTUNE_MLFLOW_PROXIED") == "1",
        )

    @property
    def mlflow_folder(self) -> Path:
        return self.home / "mlflow"

    @property
    def mlflow_artifacts(self) -> Path:
        """In our own store, a folder in here for each experiment."""
        return self.mlflow_folder / "artifacts"

    @property
    def mlflow_store(self) -> str:
        return self.mlflow_uri or sqlite_url(self.mlflow_folder / "mlflow.db")


def sqlite_url(path: Path) -> str:
    """SQLAlchemy's URL for a file. It ends a path at `?`, and decodes `%`."""
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")
