from tests.lab.in_process import in_process, real_workers  # noqa: F401
