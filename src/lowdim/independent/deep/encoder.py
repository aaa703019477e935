"""A fitted network from end to end, in one worker."""

import torch
from torch import Tensor, nn

from lowdim.core.types import Array
from lowdim.independent.deep.network import Network
from lowdim.independent.deep.retina import Retina


class Encoder(nn.Module):
    """The code is some `units` among the outputs: the last stage's, and then each channel's brightness."""

    units: Tensor

    def __init__(self, retina: Retina, network: Network, units: Array) -> None:
        super().__init__()
        self.retina, self.network = retina, network
        self.layers = nn.ModuleList(network.layers)  # so that they follow it to another device or precision
        self.register_buffer("units", torch.tensor(units))

    def codes(self, standardised: Tensor) -> Tensor:
        top = self.network.outputs(self.retina.maps(standardised)).flatten(0, 2)
        return torch.cat([top, self.retina.brightness(standardised)]).T.index_select(1, self.units)

    def slopes(self, standardised: Tensor, unit: int) -> Tensor:
        """The gradient of one unit of the code in each row."""
        output, n_top = int(self.units[unit]), self.network.layers[-1].stage.n_outputs
        rows = standardised.requires_grad_()
        with torch.enable_grad():
            if output >= n_top:
                return torch.autograd.grad(self.retina.brightness(rows)[output - n_top].sum(), rows)[0]
            maps = self.retina.maps(rows)
        return torch.autograd.grad(maps, rows, self.network.slopes(maps.detach(), output))[0]
