"""The tasks of `sf.write`, which run maps and write their rows in one worker."""
