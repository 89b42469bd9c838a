"""The tasks of `mode="update"`, which save their work in pieces that outlive the driver."""
