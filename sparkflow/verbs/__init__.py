"""The public verbs: each checks its arguments on the driver, and hands work to an engine."""
