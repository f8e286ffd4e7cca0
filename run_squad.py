"""The command run_squad. --help describes it, and tasks/question_answering/ holds it."""

from cli.dispatch import run_script

if __name__ == "__main__":
    raise SystemExit(run_script("run_squad"))
