"""Recorded traffic, served through a real router that is reached only by its command line and by HTTP."""
