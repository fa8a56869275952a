"""Counts the batches that a `DataLoader` with workers has handed to its loop.

Such a loader draws from its sampler ahead of the loop, and PyTorch has no way to tell a sampler how
far. So this finds the loader's iterator on the call stack, and reads its private counter.
"""

import inspect
from typing import Any, NamedTuple, Self

# torchdata's loader, which keeps a state for each batch itself, draws in another module.
_DRAWING = ("torch.utils.data.dataloader", "_try_put_index")


class Prefetcher(NamedTuple):
    fields: dict[str, Any]  # the iterator's: to hold the iterator would keep its workers alive

    @classmethod
    def of_caller(cls) -> Self | None:
        """Find the loader that is drawing a batch now, if it has workers."""
        frame = inspect.currentframe()
        while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != _DRAWING:
            frame = frame.f_back
        return cls(vars(frame.f_locals["self"])) if frame else None

    def handed_out(self, sampler: object) -> int | None:
        """Count its batches in this pass, if they are just the sampler's first ones."""
        is_direct = self.fields.get("_index_sampler") is sampler
        is_exact = is_direct and self.fields.get("_in_order", True)
        return self.fields.get("_num_yielded") if is_exact else None
