"""Samplers. They see a compiled density and its gradient, never the model language."""
