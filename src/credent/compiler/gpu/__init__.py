"""Runs a program's large loops on an NVIDIA GPU. The rest of it stays on the host."""
