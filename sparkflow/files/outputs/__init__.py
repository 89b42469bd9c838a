"""The folder that `sf.write` fills: its commits, the runs that stage files, and its upkeep."""
