"""Finding a question's answer in its context: SQuAD 1.1 and 2.0."""

from core.options import Command
from runtime.head import Head, Task
from tasks.question_answering.options import SquadOptions

HEAD = Head(
    name="question_answering",
    scope="cls/squad/",
    network="modeling.token_models:SpanFinder",
    predictor="tasks.question_answering.predictor:QuestionAnswerer",
    json_form="tasks.question_answering.predictor:AnswerForm",
    architecture="BertForQuestionAnswering",
    their_layer="qa_outputs",
    usual_length=SquadOptions.max_seq_length,
    reads_pairs=lambda card: True,
    script="run_squad",
)
TASK = Task((Command("run_squad", SquadOptions, "tasks.question_answering.run:run"),), HEAD)
