"""What leaves the store: bundles, and the verifier that goes with them."""
