"""Random jobs under random faults, compared with a serial answer. scripts/chaos runs it."""
