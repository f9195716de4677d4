"""Prediction in one compiled pass, for the density descriptor and SiLU networks on a CPU."""
