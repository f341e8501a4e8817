"""A module for each built-in suite. It counts offenders; the suite under `expectations/` judges the counts."""
