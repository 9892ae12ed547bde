"""Passes along a sequence: the forward algorithm, the Kalman filter and linear recurrences."""
