"""From a sketch to posteriors, effects, health checks and verdicts."""
