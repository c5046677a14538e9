"""Forms of common operations that XLA compiles to faster code for a CPU than its own."""
