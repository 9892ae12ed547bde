"""`python -m credent` is the `credent` command."""

from credent.cli import main

if __name__ == "__main__":
    main()
