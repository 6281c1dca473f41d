"""Ray and the MLflow UI as child processes, for one machine."""
