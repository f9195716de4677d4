"""What the networks' stages of dynamics and training share."""

from atomnn.jit.staging import Value, exp, maximum


def silu(total: Value) -> tuple[Value, Value, Value]:
    """The activation and its first two derivatives."""
    sigmoid = 1 / (1 + exp(0 - total))
    value, rest = total * sigmoid, 1 - sigmoid
    return value, sigmoid + value * rest, rest * (2 * sigmoid + value * (rest - sigmoid))


def loneliness_of(count: Value, lone_count: float) -> Value:
    """As in `Model.forward`. Its cube is the share of the isolated atom's energy."""
    return maximum(1 - count * (1 / lone_count), 0)
