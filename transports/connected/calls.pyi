from typing import Any

def __getattr__(name: str) -> Any: ...  # the methods, whose types are in signatures.pyi
