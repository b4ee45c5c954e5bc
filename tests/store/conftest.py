from tests.support.desks import location, site  # noqa: F401
