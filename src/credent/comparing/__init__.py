"""Evidence, cross-validation, the ranking and averaging of models, and decisions."""
