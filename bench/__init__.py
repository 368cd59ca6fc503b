"""Black-box benchmarks of turngate beside the reference server. `make bench` runs them."""
