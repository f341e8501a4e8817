"""Table schemas, and how DDL statements change them."""
