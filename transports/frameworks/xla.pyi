HANDLERS: dict[str, object]
