"""Whole-episode risk: a plan that picks actions for a target, and a forecast of what follows."""
