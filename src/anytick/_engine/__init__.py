"""The timer heap and the life of a run: tick, slot, turn, lease, executor, outcome."""
