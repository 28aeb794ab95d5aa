"""The process behind `tailwise serve`. It follows models and keeps workers; it answers no call."""
