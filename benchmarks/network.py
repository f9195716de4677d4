"""The grouped forward pass against a Python loop over atoms: six networks of 384-192-192-96-48-1, one thread."""

import torch
from common import median_seconds, six_networks

import atomnn

torch.set_num_threads(1)
network, images = six_networks()
batch = atomnn.FeatureBatch.from_images(images)


def loop():
    def atom_energy(symbol, x):
        output = network.linears[symbol](x)
        return getattr(network, f"slope_{symbol}") * output + getattr(network, f"intercept_{symbol}")

    return torch.cat([sum(atom_energy(symbol, x) for symbol, x in atoms) for atoms in images.values()])


for mode in (torch.no_grad, torch.enable_grad):
    with mode():
        torch.testing.assert_close(network(batch), loop().double(), rtol=0, atol=1e-4)
        seconds = median_seconds(7, grouped=lambda: network(batch), loop=loop)
    print(
        f"{mode.__name__:12} 10,000 atoms: grouped {1e3 * seconds['grouped']:.1f} ms, "
        f"loop {1e3 * seconds['loop']:.0f} ms, ratio {seconds['loop'] / seconds['grouped']:.1f}"
    )
