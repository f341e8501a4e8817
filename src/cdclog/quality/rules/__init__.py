"""The built-in rules: a module for each suite in `expectations/`, which counts its violations.

To add a rule, call `violations.mark("its_name", ...)` in the module's `check`, and add an expectation on the
column `its_name` to the suite's file. A new suite also needs a call in `evaluator.py`, and its name in
`gx/suite_files.py`.
"""
