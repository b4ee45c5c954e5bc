"""Plays the same conversations through a revision and through the working tree, and prints what differs.

Exits with 1 if anything does, or if a conversation was cut short.
"""

import argparse
import difflib
import re
import sys
from concurrent.futures import ProcessPoolExecutor

from tests.compare.builds import WORKING_TREE, checkout
from tests.compare.play import MODES, play

RELEASE = "7af9439"
SHOWN_LINES = 40


def seed_range(text):
    found = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    seeds = found and (range(int(found[1]), int(found[2]) + 1) if found[2] else range(int(found[1])))
    if not seeds:
        raise argparse.ArgumentTypeError("give a number above 0, or a range such as 7-7")
    return seeds


def report(theirs, ours, revision):
    """Yields each difference, after the part of the conversation that led to it."""
    shown = 0
    # The two part company only if a reply differs or one is cut short, but what they left behind is still compared.
    actions = difflib.SequenceMatcher(None, [s.action for s in theirs], [s.action for s in ours], autojunk=False)
    for tag, their_start, their_end, start, end in actions.get_opcodes():
        old, new = theirs[their_start:their_end], ours[start:end]
        if tag == "equal":
            pairs = [(start + n + 1, a.seen, b.seen) for n, (a, b) in enumerate(zip(old, new, strict=True))]
        else:
            pairs = [(start, [step.action for step in old], [step.action for step in new])]
        for position, before, after in pairs:
            if before != after:
                yield from (f"    {step.action}" for step in ours[shown:position])
                shown = position
                diff = list(difflib.unified_diff(before, after, revision, "working tree", n=1, lineterm=""))
                yield from diff[:SHOWN_LINES]
                if len(diff) > SHOWN_LINES:
                    yield f"... and {len(diff) - SHOWN_LINES} more lines"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.compare", description=__doc__)
    parser.add_argument("revision", nargs="?", default=RELEASE, help="default: %(default)s")
    parser.add_argument("--seeds", type=seed_range, default="10", help="how many, or FIRST-LAST (default: %(default)s)")
    parser.add_argument("--mode", choices=MODES, action="append", help="may be repeated (default: all)")
    options = parser.parse_args()

    modes = list(dict.fromkeys(options.mode or MODES))
    with checkout(options.revision) as tree, ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
        runs = [pool.submit(play, each, modes, options.seeds) for each in (tree, WORKING_TREE)]
        theirs, ours = (run.result() for run in runs)

    failed = []
    for (mode, seed), steps in ours.items():
        found = list(report(theirs[mode, seed], steps, options.revision))
        found += [f"cut short: {step.seen[0]}" for step in steps if step.action == "cut short"]
        if found:
            failed.append(f"--mode {mode} --seeds {seed}-{seed}")
            print(f"=== mode {mode}, seed {seed}", *found, "", sep="\n")
    total = sum(map(len, ours.values()))
    print(f"{len(failed)} of {len(ours)} conversations ({total:,} steps) differ from {options.revision}.")
    if failed:
        print(f"To play the first alone: python -m tests.compare {options.revision} {failed[0]}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
