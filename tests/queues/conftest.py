from tests.reader.conftest import no_thread_is_left

__all__ = ["no_thread_is_left"]
