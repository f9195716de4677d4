"""From positions to pair vectors: frames, neighbour lists and the environments of atoms."""
