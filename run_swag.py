"""The command run_swag. --help describes it, and tasks/multiple_choice/ holds it."""

from cli.dispatch import run_script

if __name__ == "__main__":
    raise SystemExit(run_script("run_swag"))
