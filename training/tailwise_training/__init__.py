"""Training for Tailwise. Importing it registers the `tailwise/` environments with Gymnasium."""

from tailwise_training.tasks import register_tasks

register_tasks()
