"""Learn a prior on some tasks, freeze it, and search tasks that it has never seen."""
