"""Sandboxes for agent frameworks, each a thin layer over a workspace. Each needs the extra of its own name."""
