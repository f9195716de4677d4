"""Atoms' charges from the networks' outputs, and their Coulomb energy. It all runs on the host, in float64."""
