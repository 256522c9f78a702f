"""One run of an agent: its lifecycle, its model calls, and the hooks, budget and compaction around them."""
