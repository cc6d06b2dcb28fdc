"""A throwaway one-node Kubernetes for the demo, the tests and the benchmarks."""
