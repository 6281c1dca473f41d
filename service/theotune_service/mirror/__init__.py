"""MLflow as a mirror of the database: it may fall behind, and nothing is lost when it does."""
