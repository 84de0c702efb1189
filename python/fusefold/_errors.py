"""The one exception of fusefold's own."""


class UnsupportedError(TypeError, ValueError):
    """The code needs what fusefold or the device lacks: a function, say, or an array's values while it is traced."""

    __module__ = "fusefold"
