"""Training for Tailwise. Importing it registers the `tailwise/` environments with Gymnasium."""

from tailwise_training.api import make_env, train
from tailwise_training.tasks import register_tasks

__all__ = ["make_env", "train"]

register_tasks()
