"""The command create_pretraining_data. --help describes it, and tasks/pretraining/ holds it."""

from cli.dispatch import run_script

if __name__ == "__main__":
    raise SystemExit(run_script("create_pretraining_data"))
