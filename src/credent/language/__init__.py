"""The model language: tracing a function, its inputs and observations, and drawing from it."""
