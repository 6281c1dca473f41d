"""The REST API, its storage and queue, leaderboards, the MLflow mirror and the web pages."""
