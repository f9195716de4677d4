"""Train on a trajectory, check the result on frames that it has not seen, and save it."""

from pathlib import Path

import atomnn

DATA = Path(__file__).parent.parent / "data"

images = atomnn.read(DATA / "alloy_train.traj")
potential = atomnn.train(images, epochs=20)
print(atomnn.evaluate(potential, DATA / "alloy_test.traj"))
potential.save("runs/alloy.safetensors")
