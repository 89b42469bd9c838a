"""The driver's side of `mode="update"`: which saved work counts, and what is left to do."""
