"""Simulation-based calibration: do fits of data drawn from a model find the values that made those data?"""

from credent.calibration.result import Calibration
from credent.calibration.simulations import calibrate

__all__ = ["Calibration", "calibrate"]
