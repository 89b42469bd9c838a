"""Plain data: arrays, hash indexes and merge rules. Nothing here knows of Spark."""
