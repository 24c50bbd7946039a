"""Run the generator of edited models against real TensorFlow, beside matching by name and by order."""

import argparse
import functools
import importlib
import multiprocessing
import os
import tempfile
from collections import Counter

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def run(kind, seed):
    judge = importlib.import_module(f"tests.generator.{kind}")
    with tempfile.TemporaryDirectory() as folder:
        try:
            return judge.judge_seed(seed, folder)
        except Exception as error:  # TensorFlow's own errors cannot be sent between processes
            raise RuntimeError(f"seed {seed}: {error}") from error


COLUMNS = {
    "cases": lambda each: True,
    "exact": lambda each: each.exact,
    "ambiguous": lambda each: each.ambiguous and not each.wrong,
    "confidently wrong": lambda each: each.wrong,
    "wrong, though the edit is a shortest": lambda each: each.wrong and each.pair.shortest,
    "truth not among the candidates": lambda each: each.truth_left_out,
    "decidable": lambda each: each.pair.decidable,
    "of those exact": lambda each: each.pair.decidable and each.exact,
    "by name": lambda each: each.pair.decidable and each.by_name,
    "by order": lambda each: each.pair.decidable and each.by_order,
}
JUDGES = {"graphs": "judge", "keras": "keras_judge", "architectures": "architectures"}


def print_table(outcomes):
    print(f"| family | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    for family in [*dict.fromkeys(each.pair.family for each in outcomes), "all"]:
        chosen = [each for each in outcomes if family in ("all", each.pair.family)]
        counts = [sum(bool(applies(each)) for each in chosen) for applies in COLUMNS.values()]
        print(f"| {family} | {' | '.join(map(str, counts))} |")
    print(f"\nThe stock loader: {dict(Counter(each.stock for each in outcomes))}")
    print(f"Verdicts equal to it: {sum(each.verdict == each.stock for each in outcomes)}", end="; ")
    print(
        f"unsure: {sum(each.verdict == 'unsure' for each in outcomes)}; contradicting it: "
        f"{sum(not each.verdict_agrees for each in outcomes)}"
    )
    print(
        f"Repairs right: {sum(bool(each.repaired) for each in outcomes)} of "
        f"{sum(each.repaired is not None for each in outcomes)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=960)
    parser.add_argument("models", choices=JUDGES)
    options = parser.parse_args()
    outcomes = []
    with multiprocessing.get_context("spawn").Pool(os.cpu_count(), maxtasksperchild=200) as pool:
        for each in pool.imap(
            functools.partial(run, JUDGES[options.models]),
            range(options.first, options.first + options.count),
        ):
            outcomes.append(each)
            if (
                each.wrong
                or each.truth_left_out
                or not each.verdict_agrees
                or each.repaired is False
                or (each.pair.decidable and not each.exact)
            ):
                found = f"wrong {each.wrong[:4]}, ambiguous {each.ambiguous[:4]}, {each.verdict} for {each.stock}"
                print(
                    f"seed {each.pair.seed} {each.pair.family} {each.pair.edits}: {found}, repaired {each.repaired}",
                    flush=True,
                )
    print_table(outcomes)


if __name__ == "__main__":
    main()
