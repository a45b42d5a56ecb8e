"""The copy of the policy versions in MLflow's registry."""
