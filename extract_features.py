"""The command extract_features. --help describes it, and tasks/embedding/ holds it."""

from cli.dispatch import run_script

if __name__ == "__main__":
    raise SystemExit(run_script("extract_features"))
