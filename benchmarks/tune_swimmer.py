"""Tune TRPO on Swimmer-v5 from its ``default`` entry, as on an env that has no entry of its own, and time that."""

import argparse
import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # This checkout, whichever copy is installed.

import yaml

from sb3_extra.zoo import cli
from sb3_extra.zoo._catalog import shipped_config

ALGO = "trpo_extra"
FLAGS = "--env Swimmer-v5 -n 400000 --trials 20 --finalists 2 --seeds 0 1 2 --score-episodes 20 --jobs 2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Any other flag goes to tune.")
    parser.add_argument("-f", "--log-folder", type=Path, default=Path("logs/swimmer"))
    args, more = parser.parse_known_args()
    args.log_folder.mkdir(parents=True, exist_ok=True)
    config = args.log_folder / "default.yml"
    config.write_text(yaml.safe_dump({"default": yaml.safe_load(shipped_config(ALGO).read_bytes())["default"]}))
    start = time.monotonic()
    cli.main(["tune", "--algo", ALGO, *FLAGS.split(), "-conf", str(config), "-f", str(args.log_folder), *more])
    print(f"{(time.monotonic() - start) / 60:.1f} minutes, and {sum(os.times()[:4]) / 60:.1f} minutes of CPU")


if __name__ == "__main__":
    main()
