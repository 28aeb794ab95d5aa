"""Whole-episode risk: the plan that picks actions for a target, and the forecast of what follows."""
