"""`python -m gengap`, for a debugger and for torchrun."""

from gengap.cli import main

if __name__ == "__main__":
    main()
