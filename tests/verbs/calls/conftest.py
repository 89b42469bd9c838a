from tests.tasks.conftest import short_backoff

__all__ = ["short_backoff"]
