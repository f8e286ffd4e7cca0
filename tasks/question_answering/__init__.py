"""Finding a question's answer in its context: SQuAD 1.1 and 2.0."""

from core.options import Command
from model_io.task_spec import TaskSpec
from tasks.question_answering.options import SquadOptions

HEAD = TaskSpec(
    name="question_answering",
    scope="cls/squad/",
    network="modeling.fine_tuning:BertForQuestionAnswering",
    predictor="tasks.question_answering.predictor:QuestionAnswerer",
    adapter="tasks.question_answering.predictor:AnswerAdapter",
    architecture="BertForQuestionAnswering",
    their_layer="qa_outputs",
    output_names=("start_logits", "end_logits"),
    usual_length=SquadOptions.max_seq_length,
    reads_pairs=lambda metadata: True,
    script="run_squad",
)
COMMANDS = [
    Command(
        "run_squad",
        SquadOptions,
        "tasks.question_answering.run:run",
        "tasks.question_answering.run:QuestionAnsweringTask",
    )
]
