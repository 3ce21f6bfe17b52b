from tests.pipelines.clinic import clinic  # noqa: F401
