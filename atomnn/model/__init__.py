"""The energy as a function of pair vectors, and its derivatives. Start with `network`."""
