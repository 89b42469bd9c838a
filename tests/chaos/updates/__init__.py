"""Updates whose drivers are killed, and which then have to resume."""
