"""A regular package, so that a `tests` folder which some library installs cannot hide it."""
