"""The episode loop, for one seed and for a batch of them."""
