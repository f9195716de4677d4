"""What the training data held, and what the energy and its stated error do beyond that."""
