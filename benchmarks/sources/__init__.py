"""Workloads, built from public recordings. Each module reads one repository, and runs none of its code."""
