"""The parameter server and its client. Only `service` and `client` import Arrow Flight."""
