"""Graph execution: backends, engines, batching and threads."""
