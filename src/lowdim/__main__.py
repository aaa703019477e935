"""`python -m lowdim`, which is also how `torchrun -m lowdim` starts."""

from lowdim.cli.main import run

if __name__ == "__main__":
    run()
