"""The command run_classifier. --help describes it, and tasks/classification/ holds it."""

from cli.dispatch import run_script

if __name__ == "__main__":
    raise SystemExit(run_script("run_classifier"))
