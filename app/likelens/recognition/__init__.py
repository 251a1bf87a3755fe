"""The NumPy algorithms of recognition: heads, the label metric, threshold calibration and domain adaptation."""
