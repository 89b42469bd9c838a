"""What the tests expect of the error for a private call that is missing or differs."""

import re

import pyspark
import pytest

import sparkflow as sf


def release_error(part):
    installed, part = re.escape(pyspark.__version__), re.escape(part)
    message = rf"(?s)in PySpark {installed} \(.*{part}.*tested with PySpark 3\.5"
    return pytest.raises(sf.SparkflowError, match=message)
