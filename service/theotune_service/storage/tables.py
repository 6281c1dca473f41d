"""The schema. A change here needs a migration in `migrations/versions`."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite would hand it back without its zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def now() -> datetime:
    return datetime.now(UTC)


def _number() -> Column[int]:
    return Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _experiment_id(nullable: bool = False) -> Column[str]:
    return Column("experiment_id", Text, ForeignKey("experiments.id", ondelete="CASCADE"), nullable=nullable)


metadata = MetaData()

experiments = Table(
    "experiments",
    metadata,
    _number(),
    Column("id", Text, nullable=False, unique=True),
    Column("state", Text, nullable=False, index=True),
    Column("owner", Text, nullable=False),
    Column("idempotency_key", Text),
    Column("spec", JSON, nullable=False),
    Column("code", Text),
    Column("group_name", Text, index=True),
    Column("facts", JSON(none_as_null=True)),
    Column("comparison", Text, index=True),
    Column("progress", JSON, nullable=False),
    Column("slots", Integer, nullable=False, default=0),
    Column("waiting_for", Text),
    Column("error", Text),
    Column("losses", Integer, nullable=False, default=0),  # jobs lost since the last step forward
    Column("revision", Integer, nullable=False, default=1),
    Column("mirrored_revision", Integer, nullable=False, default=0),
    Column("mlflow_experiment_id", Text),
    Column("mlflow_stamp", Integer, nullable=False, server_default="0"),  # as last put on its copy there
    Column("mlflow_error", Text),
    Column("created_at", Moment, nullable=False, default=now),
    Column("queued_at", Moment),
    Column("started_at", Moment),
    Column("finished_at", Moment),
    UniqueConstraint("owner", "idempotency_key", name="uq_experiments_idempotency"),
)

trials = Table(
    "trials",
    metadata,
    _number(),
    Column("id", Text, nullable=False, unique=True),
    _experiment_id(),
    Column("optimizer", Text, nullable=False),
    Column("setting", Integer, nullable=False),
    Column("params", JSON, nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("phase", Text, nullable=False),
    Column("reuse_key", Text, index=True),
    Column("reused_from", Text),
    Column("state", Text, nullable=False),
    Column("epochs_done", Integer, nullable=False),
    Column("best_epoch", Integer),
    Column("validation", Double),
    Column("validation_loss", Double),
    Column("test", Double),
    Column("probes", JSON, nullable=False),
    Column("epochs_spent", Double, nullable=False),
    Column("device_seconds", Double, nullable=False),
    Column("error", Text),
    Column("node", Text),
    Column("checkpoint_epoch", Integer, nullable=False, default=0),
    Column("has_model", Boolean, nullable=False, default=False),
    Column("changes", Integer, nullable=False, default=1),  # those that MLflow has not seen
    Column("mirrored_epoch", Integer, nullable=False, default=0),
    Column("mlflow_run_id", Text),
    Column("restarts", Integer, nullable=False, server_default="0"),  # each has a run of its own there
    Index("ix_trials_order", "experiment_id", "number"),
    Index("ix_trials_changes", "experiment_id", "changes"),
)

epochs = Table(
    "epochs",
    metadata,
    Column("trial_id", Text, ForeignKey("trials.id", ondelete="CASCADE"), primary_key=True),
    Column("epoch", Integer, primary_key=True),
    Column("train_loss", Double),
    Column("validation", Double),
    Column("validation_loss", Double),
    Column("lr", Double, nullable=False),
    sqlite_with_rowid=False,
)

# One row for each Ray job that may write. Deleting the row supersedes the job.
attempts = Table(
    "attempts",
    metadata,
    Column("id", Text, primary_key=True),
    _experiment_id(nullable=True),  # none while the job stands by
    Column("code_hash", Text, nullable=False, unique=True),
    Column("credential_hash", Text, unique=True),
    Column("cpus", Integer, nullable=False),
    Column("gpus", Double, nullable=False),
    Column("slots", Integer, nullable=False),
    Column("wanted_slots", Integer),
    Column("unplaced", Boolean, nullable=False, default=False),
    Column("leave", Boolean, nullable=False, default=False),
)

logs = Table(
    "logs",
    metadata,
    _number(),
    _experiment_id(),
    Column("text", Text, nullable=False),
    Index("ix_logs_order", "experiment_id", "number"),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("secret_hash", Text, nullable=False, unique=True),
    Column("write", Boolean, nullable=False),
    Column("created_at", Moment, nullable=False, default=now),
    Column("revoked_at", Moment),
)

# The files that MLflow's runs have not been given yet.
mlflow_artifacts = Table(
    "mlflow_artifacts",
    metadata,
    Column("run_id", Text, primary_key=True),
    _experiment_id(),
    Column("trial_id", Text),
    Column("revision", Integer, nullable=False),
    Column("tries", Integer, nullable=False),
)

# The ids of deleted experiments. They stay, since a store that still has a copy may come back.
deletions = Table(
    "deletions",
    metadata,
    Column("experiment_id", Text, primary_key=True),
    Column("pending", Boolean, nullable=False),  # until the mirror has looked for a copy and deleted it
)

# The deletions that 0.1.0 left pending. Nothing is added here.
mlflow_deletions = Table("mlflow_deletions", metadata, Column("mlflow_experiment_id", Text, primary_key=True))
