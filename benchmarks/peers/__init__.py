"""Other ways to cascade, on the trial's workloads. They run none of thinkrate's code."""
