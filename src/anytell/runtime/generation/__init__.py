"""Sequence generation: beam search, logits processors and the decoder state."""
