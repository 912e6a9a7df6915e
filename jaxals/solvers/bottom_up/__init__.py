"""Bottom-up search of a grammar, which keeps one tree per behaviour on the examples."""
