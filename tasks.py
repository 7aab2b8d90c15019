"""Lets plain `invoke` find the tasks in a checkout."""

from edgetpu_pipeline.tasks.collection import namespace

__all__ = ["namespace"]
