"""The spec, its default ranges and presets, and the messages between service and workers."""
