"""The token ring: tokens, streams and generations."""
