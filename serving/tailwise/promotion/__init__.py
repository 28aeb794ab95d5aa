"""Moving aliases in the registry, with the evidence and the history kept beside them."""
