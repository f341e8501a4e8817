"""Last-write-wins reconciliation of cells and tombstones."""
