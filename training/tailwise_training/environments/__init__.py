"""Users' environments: how they are made, what their spaces are, and how copies of them step."""

from tailwise_training.environments.blame import blame
from tailwise_training.environments.copies import Copies, Seen
from tailwise_training.environments.making import Source
from tailwise_training.environments.opening import open_envs

__all__ = ["Copies", "Seen", "Source", "blame", "open_envs"]
