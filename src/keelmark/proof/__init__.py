"""Record lines, Merkle trees, signed notes and trust policy. Standard library only; no I/O."""
