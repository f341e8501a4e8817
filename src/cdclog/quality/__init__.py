"""The checks that gate publication. They restate the rules, and share no code with the engine."""
