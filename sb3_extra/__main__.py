"""``python -m sb3_extra``, the same as the ``sb3-extra`` command."""

from sb3_extra.zoo.cli import main

if __name__ == "__main__":
    main()
