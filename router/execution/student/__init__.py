"""The student tier. `students.Students` is all that the rest of the router needs of it."""
