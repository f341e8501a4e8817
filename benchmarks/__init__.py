"""Times cdclog beside reference jobs. See docs/performance.md."""
