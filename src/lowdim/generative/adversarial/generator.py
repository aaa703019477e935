"""The generator, and the encoder that inverts it. Each is PCA plus a network that starts at zero."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lowdim.generative.adversarial.cells import Cells, normal
from lowdim.generative.adversarial.space import Space
from lowdim.generative.adversarial.start import Start
from lowdim.neural.parts.convolutional import ConvolutionalNetwork
from lowdim.neural.parts.networks import Sizes, layers, rounding

_CELLS_AT_ONCE = 2**20
_NOISE_GAIN = 8  # lets the noise fade in fewer steps than Adam would take over its logarithm
_IMAGE_NOISE = 0.1  # of PCA's error, which in an image is detail and not grain


class Player(nn.Module):
    """A network whose products may be rounded to bfloat16 while it trains."""

    mixed_precision = False

    def _run(self, network: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        with rounding(values.device, self.mixed_precision):
            return network(values).to(values.dtype)


class Generator(Player):
    """point = cells(offset + code @ from_code + grain * network(code) + noise)"""

    shares: Tensor
    means: Tensor
    factors: Tensor
    from_code: Tensor
    offset: Tensor
    residuals: Tensor
    grain: Tensor
    piles: Tensor

    def __init__(
        self, space: Space, n_codes: int, n_clusters: int, network: str, hidden: tuple[int, ...]
    ) -> None:
        super().__init__()
        width, picture = len(space.centre), space.layout.picture
        self.network: Any
        if network == "conv":
            assert picture
            sizes = Sizes(width, 1, n_codes, width)
            self.network = ConvolutionalNetwork(sizes, picture, hidden, start_silent=True)
            del self.network.down, self.network.encoder
        else:
            self.network = layers([n_codes, *reversed(hidden), width], start_silent=True)
        self._is_dense, self._noise_share = network == "dense", _IMAGE_NOISE if picture else 1.0
        self.cells, self.log_noise = Cells(space), nn.Parameter(torch.zeros(width))
        shapes = {
            "shares": (n_clusters,),
            "means": (n_clusters, n_codes),
            "factors": (n_clusters, n_codes, n_codes),
            "from_code": (n_codes, width),
            "offset": (width,),
            "residuals": (width,),
            "grain": (),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("piles", torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, width))

    def begin_at(self, start: Start) -> None:
        for name in ("shares", "means", "factors", "offset", "grain"):
            getattr(self, name).copy_(torch.tensor(getattr(start, name)))
        self.from_code[: len(start.axes)] = torch.tensor(start.deviations[:, None] * start.axes)
        self.residuals.copy_(self._noise_share * torch.tensor(start.residuals) * self.cells.is_noisy)

    def draw_codes(self, count: int, generator: np.random.Generator) -> Tensor:
        shares = self.shares.double().cpu().numpy()
        clusters = torch.from_numpy(generator.choice(len(shares), count, p=shares / shares.sum()))
        means, at_once = self.means[clusters], max(1, _CELLS_AT_ONCE // self.factors[0].numel())
        parts = zip(clusters.split(at_once), normal(means, generator)[..., None].split(at_once), strict=True)
        return means + torch.cat([self.factors[chosen] @ noise for chosen, noise in parts])[..., 0]

    def _outputs(self, codes: Tensor) -> Tensor:
        learned = self._run(self.network if self._is_dense else self.network.decode, codes)
        return torch.addcmul(self.offset, learned, self.grain).addmm_(codes, self.from_code)

    def expected(self, codes: Tensor) -> Tensor:
        return self.cells.expected(self._outputs(codes))

    def draw(self, count: int, generator: np.random.Generator) -> Tensor:
        outputs = self._outputs(self.draw_codes(count, generator))
        sizes = self.residuals * (_NOISE_GAIN * self.log_noise).exp()
        return self.cells.drawn(torch.addcmul(outputs, normal(outputs, generator), sizes), generator)

    def match_piles(self, real: Tensor, count: int, generator: np.random.Generator) -> None:
        """Find how near to a limit a draw must be, for as many to land on it as the real points do.

        To a discriminator with a bounded gradient, nearly zero is as good as zero. To users it is not.
        """
        ordered = self.draw(count, generator).sort(dim=0).values
        n_on_limits = torch.stack([real <= self.cells.lower, real >= self.cells.upper]).sum(dim=1)
        below, above = (n_on_limits * (count - 1) // (~real.isnan()).sum(dim=0).clamp(min=1)).unbind()
        found = ordered.gather(0, torch.stack([below, count - 1 - above]))
        self.piles.copy_(torch.where(n_on_limits > 0, found, self.piles))

    def sample(self, count: int, generator: np.random.Generator) -> Tensor:
        points = self.draw(count, generator)
        points = torch.where(points < self.piles[0], self.cells.lower, points)
        return torch.where(points > self.piles[1], self.cells.upper, points)


class Encoder(Player):
    """code = the leading inputs + reach * network(inputs), which are whitened principal components."""

    reach: Tensor

    def __init__(self, n_inputs: int, n_codes: int, hidden: tuple[int, ...], reach: float = 1.0) -> None:
        super().__init__()
        self.network = layers([n_inputs, *hidden, n_codes], start_silent=True)
        self.register_buffer("reach", torch.tensor(reach))

    def forward(self, inputs: Tensor) -> Tensor:
        learned = self.reach * self._run(self.network, inputs)
        return learned + nn.functional.pad(inputs, (0, learned.shape[1] - inputs.shape[1]))
