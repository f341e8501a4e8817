"""Commands for operating a warehouse: status, expire, repair and relocate."""
