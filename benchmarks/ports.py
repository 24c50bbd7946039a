"""Plant slips in ports of real architectures, and count how often `trace` names just their layers."""

import argparse
import multiprocessing
import os
from collections import Counter

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

CHUNK = 30  # seeds that share an architecture


def run(seed):
    from tests.generator import ports

    outcome = ports.judge_seed(seed)
    return outcome.architecture, outcome.form, list(outcome.slips.values()), outcome.exact, describe(outcome)


def describe(outcome):
    extra = [difference[:3] for difference in outcome.extra]
    return f"seed {outcome.seed} {outcome.architecture}, {outcome.form} {outcome.slips}: {outcome.missed=} {extra=}"


def print_table(title, groups):
    print(f"\n| {title} | ports with slips | named exactly | faithful ports | false alarms |\n|---|--:|--:|--:|--:|")
    for name, outcomes in groups.items():
        slipped, faithful = ([exact for *_, slips, exact, _ in outcomes if bool(slips) == want] for want in (1, 0))
        print(f"| {name} | {len(slipped)} | {sum(slipped)} | {len(faithful)} | {faithful.count(False)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=330)
    options = parser.parse_args()
    outcomes = []
    with multiprocessing.get_context("spawn").Pool(os.cpu_count(), maxtasksperchild=1) as pool:
        for outcome in pool.imap(run, range(options.first, options.first + options.count), CHUNK):
            outcomes.append(outcome)
            if not outcome[3]:
                print(outcome[4], flush=True)
    for column, title in enumerate(("architecture", "reference")):
        names = dict.fromkeys(outcome[column] for outcome in outcomes)
        groups = {name: [each for each in outcomes if each[column] == name] for name in names}
        print_table(title, groups | {"all": outcomes})
    print(f"\nSlips: {dict(Counter(kind for outcome in outcomes for kind in outcome[2]))}")


if __name__ == "__main__":
    main()
