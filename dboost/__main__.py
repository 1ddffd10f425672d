"""`python -m dboost` is the `dboost` command."""

from dboost.cli import main

if __name__ == "__main__":
    main(prog_name="dboost")
