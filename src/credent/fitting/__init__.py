"""The thin layer that joins language, planner, compiler, engines and results."""
