"""`SEEDS`, as `make sim` and `make chaos` take it."""


def seeds(text):
    first, _, last = text.partition("-")
    chosen = range(int(first), int(last or first) + 1)
    if not chosen:
        raise ValueError
    return chosen
