"""What a served policy really earns, set beside what it forecasts."""
