"""Reference implementations of tokens, streams and row history, to compare the engine's output with."""
