"""A small model that learns a task's labels from the reference's answers."""
