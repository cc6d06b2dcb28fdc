"""A broken promise."""


class Violation(AssertionError):
    def __init__(self, promise, what):
        """`promise` is its number in docs/architecture.md, or "liveness", or "crash"."""
        super().__init__(what)
        self.promise = promise
        self.trace = []

    def __str__(self):
        return "\n".join([*self.trace[-60:], self.headline])

    @property
    def headline(self):
        return f"{'promise ' if isinstance(self.promise, int) else ''}{self.promise}: {self.args[0]}"
