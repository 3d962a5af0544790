"""Run the suite in two parts: most tests two at a time, and then those that need an idle machine.

Its arguments go to both.
"""

import subprocess
import sys

PARTS = (
    ("-m", "not (lessons or alone)", "-n", "2", "--dist", "worksteal"),
    ("-m", "lessons or alone"),
)


def main() -> None:
    try:
        statuses = [subprocess.call([sys.executable, "-P", "-m", "pytest", *part, *sys.argv[1:]]) for part in PARTS]
    except KeyboardInterrupt:
        sys.exit(130)
    if any(statuses):
        sys.exit("Some tests failed. Each of the two parts lists its own, above.")


if __name__ == "__main__":
    main()
