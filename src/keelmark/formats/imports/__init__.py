"""Sources whose records only ever come from an imported file."""
