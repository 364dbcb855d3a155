"""Convert random models of the kinds that people bring, and count what becomes of them.

    python benchmarks/heavy_graphs.py 5000 [--first SEED] [--precisions int8 fp8] [--processes 2]

A seed always gives the same model. `tests/graphs/heavy/` makes the models and judges the files.
"""

import argparse
import logging
import os
import sys
import traceback
from collections import Counter, defaultdict
from pathlib import Path

# Small models side by side, where further threads only spin. Libraries read these as they load.
os.environ.update(OPENBLAS_NUM_THREADS="1", ORT_INTRA_OP_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
sys.path.append(str(Path(__file__).parents[1] / "tests"))

from fixtures.processes import onnxsim_kept_loaded
from graphs.heavy.judging import MIN_SQNR_DB, WrongError, check_case, precision_for
from graphs.heavy.models import heavy_case
from harness.isolation import Death, isolated

from onnxq import OnnxqError

OUTCOMES = ("converted", "refused", "wrong", "crashed")


def outcome_of(job: tuple[int, str]) -> tuple[str, str]:
    seed, precision = job
    logging.disable(logging.WARNING)
    try:
        check_case(heavy_case(seed), precision)
    except WrongError as error:
        return "wrong", str(error)
    except OnnxqError as error:
        return "refused", str(error)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return "crashed", f"{Path(place.filename).name}:{place.lineno}: {error!r}"
    return "converted", ""


def tally(count: Counter[str]) -> str:
    return ", ".join(f"{count[outcome]} {outcome}" for outcome in OUTCOMES)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, help="how many models to make")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument(
        "--precisions",
        nargs="+",
        choices=MIN_SQNR_DB,
        help="convert every model to each of these (default: to one, which its seed picks)",
    )
    parser.add_argument("--kind", help="keep only the models that have this kind, such as lstm")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    args = parser.parse_args()
    jobs = [
        (seed, precision)
        for seed in range(args.first, args.first + args.seeds)
        if not args.kind or args.kind in heavy_case(seed).kinds
        for precision in args.precisions or [precision_for(seed)]
    ]
    if not jobs:
        parser.error("these options leave no model to convert")
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    results = isolated(outcome_of, jobs, args.processes, onnxsim_kept_loaded)
    for (seed, precision), result in zip(jobs, results, strict=True):
        outcome, reason = ("crashed", result.reason) if isinstance(result, Death) else result
        counts[precision][outcome] += 1
        if outcome != "converted":
            kinds, reason = " ".join(heavy_case(seed).kinds), " ".join(reason.split())[:300]
            print(f"{seed} {precision} [{kinds}] {outcome}: {reason}", flush=True)
    for precision, count in counts.items():
        print(f"{precision}: {tally(count)}")
    total = sum(counts.values(), Counter())
    print(f"all: {tally(total)}")
    return int(total["converted"] < len(jobs))


if __name__ == "__main__":
    sys.exit(main())
