"""Workers that each hold a band of the image, and trade the rows at its borders.

A team of `n_regions` workers holds one copy of the weights. Several teams average their gradients.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from lowdim.core.workers import ALONE, Workers
from lowdim.independent.deep.buffers import blank

Bands = Sequence[range]  # the rows of a map that each region has, or needs


def even_bands(n_rows: int, n_regions: int) -> list[range]:
    return [range(*Workers(region, n_regions).share(n_rows)) for region in range(n_regions)]


def rows_at(values: Tensor, held: range, wanted: range) -> Tensor:
    """Those of the `wanted` rows that are among the `held` ones, as a view."""
    start = max(held.start, wanted.start)
    return values[start - held.start : max(start, min(held.stop, wanted.stop)) - held.start]


@dataclass
class Team:
    workers: Workers = ALONE
    n_regions: int = 1
    everyone: Any = None  # a process group, for messages
    twins: Any = None  # the group that holds this same region in every team
    border_bytes: int = 0  # sent so far

    @property
    def region(self) -> int:
        return self.workers.rank % self.n_regions

    @property
    def n_teams(self) -> int:
        return self.workers.size // self.n_regions

    def regroup(self, values: Tensor, held: Bands, wanted: Bands) -> Tensor:
        """This region's `wanted` rows, from the regions that hold them. Rows held twice are added.

        With the two swapped it is its own transpose, which takes gradients back.
        """
        if held == wanted:
            return values
        own = self.region
        result = blank(values, (len(wanted[own]), *values.shape[1:])).zero_()
        places = [rows_at(result, wanted[own], band) for band in held]
        sent = [rows_at(values, held[own], band) for band in wanted]
        self.border_bytes += sum(part.nbytes for region, part in enumerate(sent) if region != own)
        for place, part in zip(places, self._swap(sent, [place.shape for place in places]), strict=True):
            place += part
        return result

    def deal(self, images: Tensor, wanted: Bands) -> Tensor:
        """This region's band of the images that the whole team has read, each worker as many."""
        if self.n_regions == 1:
            return images
        sent = [images[band.start : band.stop] for band in wanted]
        return torch.cat(self._swap(sent, [sent[self.region].shape] * self.n_regions), dim=-1)

    def _swap(self, sent: Sequence[Tensor], shapes: Sequence[torch.Size]) -> list[Tensor]:
        """Give each region its part, and take one of the given shape from it."""
        own, first = sent[self.region], self.workers.rank - self.region
        taken = [
            own if at == self.region else torch.empty(shape, dtype=own.dtype)
            for at, shape in enumerate(shapes)
        ]
        requests: list[Any] = []
        for region in range(self.n_regions):
            if region != self.region and taken[region].numel():
                requests.append(distributed.irecv(taken[region], first + region, self.everyone))
            if region != self.region and sent[region].numel():
                requests.append(
                    distributed.isend(sent[region].contiguous().cpu(), first + region, self.everyone)
                )
        for request in requests:
            request.wait()
        return [part.to(own.device) for part in taken]

    def averaged(self, gradient: Tensor) -> Tensor:
        """The mean over the teams. It may overwrite `gradient`."""
        if self.n_teams == 1:
            return gradient
        total = gradient.cpu()
        distributed.all_reduce(total, group=self.twins)
        return total.to(gradient.device).div_(self.n_teams)

    def total(self, cost: Tensor) -> float:
        """The sum over the regions, and the mean over the teams."""
        return float(self.workers.sum(cost.double().cpu().numpy().reshape(1))[0]) / self.n_teams

    def gather(self, values: Tensor, held: Bands) -> Tensor:
        """All the rows, on the host of every worker."""
        if self.n_regions == 1:
            return values.cpu()
        whole = torch.empty(held[-1].stop, *values.shape[1:], dtype=values.dtype)
        for region, band in enumerate(held):
            part = whole[band.start : band.stop]
            if region == self.region:
                part.copy_(values)
            if len(band):
                distributed.broadcast(part, region, self.everyone)
        return whole


@contextmanager
def joined_team(workers: Workers, n_regions: int) -> Iterator[Team]:
    """Every worker must enter it. Neighbouring ranks, which often share a machine, form a team."""
    if workers.size == 1:
        yield Team()
        return
    everyone = distributed.new_group(backend="gloo")
    twins = [
        distributed.new_group(list(range(region, workers.size, n_regions)), backend="gloo")
        for region in range(n_regions)
    ][workers.rank % n_regions]
    team = Team(workers, n_regions, everyone, twins)
    try:
        yield team
    finally:
        team.everyone = team.twins = None
        for group in (twins, everyone):
            distributed.destroy_process_group(group)
