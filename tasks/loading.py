"""From a model's name to the object that suits it."""

from core.errors import log
from modeling.bert_model import BertModel
from runtime.predictor import Predictor
from runtime.stored.model_spec import settle
from runtime.stored.stored_model import open_source
from runtime.trained_model import TrainedModel
from tasks.classification.predictor import TextClassifier
from tasks.multiple_choice.predictor import ChoicePicker
from tasks.pretraining.predictor import MaskFiller
from tasks.question_answering.predictor import QuestionAnswerer
from tasks.tagging.predictor import EntityTagger

_PREDICTORS: dict[str | None, type[Predictor]] = {
    "classification": TextClassifier,
    "question_answering": QuestionAnswerer,
    "tagging": EntityTagger,
    "multiple_choice": ChoicePicker,
    "pretraining": MaskFiller,
    None: Predictor,
}


def predictor_for(model: TrainedModel) -> Predictor:
    return _PREDICTORS[model.card.head](model)


def load_bert_model(name: str, bert_config_file: str | None) -> BertModel:
    source = open_source(name)
    model = BertModel(settle(source, bert_config_file).config)
    weights = model.named_weights()
    if not source.has_pooler:
        log.warning("%s has no pooler, so pooled_output is random until it is trained.", name)
        weights = {key: weight for key, weight in weights.items() if "/pooler/" not in key}
    source.load(weights)
    return model
