"""The subcommands of `keelmark team`. They import the `team` extra only when they run."""
