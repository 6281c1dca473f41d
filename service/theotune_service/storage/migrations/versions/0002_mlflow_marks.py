"""What the mirror needs to know its own experiments in MLflow, and to send files apart from runs."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("experiments", sa.Column("mlflow_stamp", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("experiments", sa.Column("mlflow_error", sa.Text(), nullable=True))
    op.add_column("trials", sa.Column("restarts", sa.Integer(), nullable=False, server_default="0"))
    op.create_table(
        "mlflow_artifacts",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("experiment_id", sa.Text(), nullable=False),
        sa.Column("trial_id", sa.Text(), nullable=True),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["experiment_id"], ["experiments.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id"),
    )
    op.create_table(
        "deletions",
        sa.Column("experiment_id", sa.Text(), nullable=False),
        sa.Column("pending", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("experiment_id"),
    )
