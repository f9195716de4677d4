"""Plumbing that knows nothing of the model: checks of settings, files, devices, the scatter-sum and units."""
