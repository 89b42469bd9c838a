"""Learn a transform from all the rows in one pass, and apply it to frames or to single records.

Loading a transform and applying it to records imports neither PySpark nor pandas.
"""

from sparkflow.features.steps import Bucketize, Index, Standardize, TargetMean
from sparkflow.features.transform import Transform, fit, fit_transform, load

__all__ = [
    "Bucketize",
    "Index",
    "Standardize",
    "TargetMean",
    "Transform",
    "fit",
    "fit_transform",
    "load",
]
