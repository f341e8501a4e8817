"""The DAGs' operators."""
