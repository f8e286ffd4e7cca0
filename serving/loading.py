"""From a model's name to the object that suits it."""

from data.errors import log
from model_io.blueprint import settle
from model_io.source import open_source
from modeling.bert_model import BertModel
from serving.answering import QuestionAnswerer
from serving.choosing import ChoicePicker
from serving.classifying import TextClassifier
from serving.mask_filling import MaskFiller
from serving.predictor import Predictor
from serving.tagging import EntityTagger
from serving.trained_model import TrainedModel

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
