"""Spark's own daemon with the libraries imported first, which spares each new worker a second."""

import numpy  # noqa: F401
import pandas  # noqa: F401
import pyarrow.compute  # noqa: F401
from pyspark import daemon

if __name__ == "__main__":
    daemon.manager()
