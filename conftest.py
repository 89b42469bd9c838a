"""Names that docstring examples use."""

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf


@pytest.fixture(autouse=True, scope="session")
def _docstring_names(doctest_namespace):
    doctest_namespace.update(sf=sf, np=np, pa=pa)
