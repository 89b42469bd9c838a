"""The stored format: saving resources, and bringing them back."""

from sparkflow.checkpoint.checkpoint import Checkpoint, load
from sparkflow.checkpoint.manager import CheckpointManager

__all__ = ["Checkpoint", "CheckpointManager", "load"]
