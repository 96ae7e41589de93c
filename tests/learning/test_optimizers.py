import pytest
import torch

from bids_fcgnn.learning.optimizers import Optimizer


@pytest.mark.parametrize(
    ("kind", "peer"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW), ("sgd", torch.optim.SGD)]
)
def test_steps_equal_torchs_optimisers(kind, peer):
    own, other = ([torch.arange(5.0).requires_grad_(), torch.ones(2, requires_grad=True)] for _ in range(2))
    ours, theirs = Optimizer(kind, own, 0.1), peer(other, lr=0.05, weight_decay=0.1)
    for step in range(6):
        theirs.zero_grad()
        for first, second in (own, other):
            (first.sin().sum() * (second.sum() if step % 2 else 1)).backward()
        ours.step(0.05)
        theirs.step()
    torch.testing.assert_close(own, other)
