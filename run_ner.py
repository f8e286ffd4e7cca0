"""The command run_ner. --help describes it, and tasks/tagging/ holds it."""

from cli.dispatch import run_script

if __name__ == "__main__":
    raise SystemExit(run_script("run_ner"))
