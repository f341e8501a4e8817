"""The stages of a run, and the other operations on a warehouse."""
