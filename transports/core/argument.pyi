class Options:
    gpu_aware: bool
    order: str | None
    def __init__(self, gpu_aware: bool, order: str | None) -> None: ...
