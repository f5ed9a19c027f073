import pytest

pytest.register_assert_rewrite("tests.interop.clients")


@pytest.fixture
def keep():
    """Stops each client that it is given. Unlike `supervise`, it lets them log tracebacks."""
    processes = []

    def keep(process):
        processes.append(process)
        return process

    yield keep
    for process in processes:
        process.stop()
        print(process.log[-20_000:])
