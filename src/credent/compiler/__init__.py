"""Compiles graphs to vector machine code, through LLVM."""
