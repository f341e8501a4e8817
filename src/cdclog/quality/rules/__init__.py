"""A module for each built-in suite. It counts offenders, and the suite in `expectations/` judges them."""
