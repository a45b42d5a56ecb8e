"""What routing spent, saved and changed, by task, from the outcome log."""
