"""A second implementation of tokens, streams and last-write-wins, which says what a log must hold."""
