"""What routing spent, saved and changed, by task, from totals that outlive the log."""
