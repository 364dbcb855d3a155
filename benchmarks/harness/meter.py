"""Run a command, then write its times and peak memory to a file: `meter.py FILE COMMAND...`.

A child's peak starts at the size of the process that launched it, hence this small go-between.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def main() -> int:
    start = time.perf_counter()
    status = subprocess.run(sys.argv[2:], check=False).returncode
    seconds = time.perf_counter() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    figures = {
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_bytes": usage.ru_maxrss * _RSS_UNIT,
    }
    Path(sys.argv[1]).write_text(json.dumps({"seconds": seconds, **figures}))
    if status < 0:
        print(f"Ended by signal {-status}.", file=sys.stderr)
    return int(status != 0)


if __name__ == "__main__":
    sys.exit(main())
