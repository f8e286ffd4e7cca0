"""Many runs as one command: sweeps, and the paper's ablations."""
