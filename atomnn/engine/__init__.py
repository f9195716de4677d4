"""Prediction: the model with its safeguards, on any structure, by the fastest way that fits."""
