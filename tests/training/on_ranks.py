"""Jobs that `test_ranks` does in one process, and has torchrun do on two. Usage: on_ranks.py FOLDER DEVICE"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from ase import Atoms
from ions import cubes_and_rods, with_every_label
from safetensors.torch import save_file
from support import ROOT, alloy, alloys, emt, feature_images, make_trainer, train, with_results
from torch import nn

import atomnn
from atomnn.base.process_group import SINGLE_PROCESS
from atomnn.training.ranks import joined

RANK = int(os.environ.get("RANK", "0"))
STEPS = [range(11), [0, 3, 6], [10], [1, 2, 4, 5, 9]]


def unequal():
    """Frames of 3 to 12 atoms with missing labels and a weight. The last alone has silver, and it has no cell."""
    labels = [("energy", "forces", "stress"), ("energy",), ("forces",), ("energy", "stress")]
    images = [emt(alloy(k, (1 + k % 3, 1, 1), ("Cu", "Au")), labels[k % 4]) for k in range(10)]
    images[2].info["weight"] = 3.0
    return [*images, emt(Atoms("CuAgAu", [[0, 0, 0], [0, 0, 2.4], [0, 2.7, 0]]))]


def gradients(world=SINGLE_PROCESS, device="cpu"):
    """Those of some steps, the first weights and the whitening; and what this rank holds."""
    trainer, found = (
        make_trainer(unequal(), world=world, device=device, batch_size=2, group_norm=2, max_atoms=15),
        {},
    )
    for k, step in enumerate(trainer.plan([np.array(frames) for frames in STEPS])):
        trainer.compute_gradient(step)
        found |= {f"{k}.{name}": p.grad.clone() for name, p in trainer.model.named_parameters() if p.grad is not None}
    held = {"frames": torch.from_numpy(trainer.dataset.own), "species": trainer.dataset.store._atoms.species}
    return found | trainer.model.state_dict(), held


def runs(**shared):
    """Name -> a function that trains."""
    shared |= {"dtype": "float64", "batch_size": 3, "preset": "fast", "epochs": 3}
    images = [*unequal(), *alloys(14, 20, metals=("Cu", "Au"))]
    old = ROOT / "tests/stored/1/density.safetensors"

    def with_encoder():
        torch.manual_seed(RANK)
        return train(*feature_images(12), encoder=nn.Linear(6, 4), **shared)

    return {
        "default": lambda: train(images, validation=0.2, **shared),
        "keep": lambda: train(images, keep=0.8, accumulate=2, optimizer="adam", balance=True, memory=0, **shared),
        "symmetry": lambda: train(images, descriptor="behler", validation=0, **shared),
        "init": lambda: train(images, init=old, **shared | {"preset": None}),
        "encoder": with_encoder,
        "charges": lambda: train(with_every_label() + cubes_and_rods(4), validation=0, charge_weight=1, **shared),
        "committee": lambda: train(images, validation=0.2, committee=1, last_stage=0.3, **shared),
    }


def faults(folder):
    """Name -> a function that must fail on both ranks, though only one of them meets the fault."""
    images, overlapping = alloys(4), alloys(4)
    overlapping[1] = with_results(Atoms("Cu2"), energy=1.0)
    shared = {"distributed": True, "validation": 0}
    return {
        "a file": lambda: train(folder / "absent.traj" if RANK else images, **shared),
        "a frame": lambda: train(overlapping, **shared),
        "the folder": lambda: train(images, output=folder / "taken", **shared),
        "the options": lambda: train(images, seed=RANK, **shared),
        "an option": lambda: train(images, epochs=1 - 2 * RANK, **shared),
        "a device": lambda: train(images, device=["cpu", "gpu"][RANK], **shared),
        "the data": lambda: train(alloys(4, RANK), **shared),
        "too few": lambda: train(images[:1], **shared),
        "NaN": lambda: train(images, learning_rate=1e30, optimizer="adam", **shared),
    }


def main(folder, device):
    warnings.simplefilter("ignore", atomnn.errors.AtomnnWarning)
    folder = folder / str(RANK)
    (folder / "taken").mkdir(parents=True)
    (folder / "taken/model.safetensors").touch()
    for name, job in faults(folder).items():
        try:
            job()
        except (atomnn.InputError, atomnn.TrainingError) as error:
            (folder / f"{name}.txt").write_text(f"{type(error).__name__}: {error}")

    reductions, all_reduce = [], torch.distributed.all_reduce
    with joined(True) as world, world.using(device) as own:
        torch.distributed.all_reduce = lambda t, **k: (
            reductions.append(k["group"] is world._device) or all_reduce(t, **k)
        )
        found, held = gradients(world, own)
        torch.distributed.all_reduce = all_reduce
    save_file({name: tensor.contiguous() for name, tensor in found.items()}, folder / "gradients")
    save_file(held | {"reductions": torch.tensor(sum(reductions))}, folder / "held")
    for name, job in runs(distributed=True, device=device).items():
        job().save(folder / name)
    train(alloys(6), distributed=True, device=device, output=folder / "output")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
