"""The names that `bertkit` offers, gathered so that it can import them late."""

from data.tokenization.tokenizer import Token, Tokenizer
from modeling.bert_model import BertModel
from modeling.config import BertConfig
from runtime.predictor import Predictor
from tasks.classification.predictor import Classification, TextClassifier
from tasks.multiple_choice.predictor import Choice, ChoicePicker
from tasks.pretraining.predictor import MaskFiller, MaskGuess
from tasks.question_answering.predictor import Answer, QuestionAnswerer
from tasks.tagging.predictor import Entity, EntityTagger
from training.optimizer import create_optimizer

__all__ = [
    "Answer",
    "BertConfig",
    "BertModel",
    "Choice",
    "ChoicePicker",
    "Classification",
    "Entity",
    "EntityTagger",
    "MaskFiller",
    "MaskGuess",
    "Predictor",
    "QuestionAnswerer",
    "TextClassifier",
    "Token",
    "Tokenizer",
    "create_optimizer",
]
