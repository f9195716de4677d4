"""The output of quantum-chemistry programs, one module for each."""
