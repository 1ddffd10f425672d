"""`python -m dboost` is the `dboost` command."""

from dboost.cli import run

if __name__ == "__main__":
    run()
