"""The `sequence` machine: programs that generate integer sequences."""
