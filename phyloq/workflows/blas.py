"""Keep BLAS to one thread in a process that has already started it, as a user's Python session has."""

from threadpoolctl import ThreadpoolController


class SingleThreadedBlas:
    """A context that costs microseconds to enter, so that it can wrap each gradient."""

    def __init__(self) -> None:
        libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self._threaded = [
            (library, count) for library in libraries if (count := library.num_threads or 1) > 1
        ]

    def __enter__(self) -> None:
        for library, _ in self._threaded:
            library.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        for library, count in self._threaded:
            library.set_num_threads(count)
