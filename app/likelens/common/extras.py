"""Heavy libraries that are installed only on request."""

from importlib.util import find_spec

from likelens.errors import InvalidInput


def install_advice(extra: str) -> str:
    """likelens is not on PyPI, where its name could be anyone's package."""
    return f"Run `pip install '.[{extra}]'` in likelens's source folder"


def require_extra(extra: str, module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InvalidInput("extra_missing", f"{purpose} needs {module}. {install_advice(extra)}.")
