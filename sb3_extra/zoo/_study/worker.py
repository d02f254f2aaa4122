"""The process of one run: it trains or resumes the job that comes on its input, and scores it."""

import pickle
import sys

import gymnasium as gym
import torch as th

from sb3_extra.zoo import register
from sb3_extra.zoo._commands.resume import resume_run
from sb3_extra.zoo._commands.scripts import train_with
from sb3_extra.zoo._errors import refusals_as_messages
from sb3_extra.zoo._flags import import_packages
from sb3_extra.zoo._study.scoring import score


def main() -> None:
    job, key, spec, algorithms = pickle.load(sys.stdin.buffer)
    register(**algorithms)
    args = job.arguments()
    import_packages(args.gym_packages)
    if spec is not None:  # A script may have registered it.
        gym.registry.setdefault(spec.id, spec)
    if (folder := job.folder(key)) is None:
        sys.orig_argv, args.study_key = job.command(), key
        train_with(args)
    else:
        resume_run(folder)
    th.set_num_threads(max(args.num_threads, 1))
    score(job, job.folder(key))


if __name__ == "__main__":
    with refusals_as_messages():
        main()
