"""Delta Lake tables, whose logs the `deltalake` package reads and writes on the driver."""
