"""The names that `bertkit` offers, gathered so that it can import them late."""

from data.tokenizer import Token, Tokenizer
from modeling.bert_model import BertModel
from modeling.config import BertConfig
from serving.answering import Answer, QuestionAnswerer
from serving.choosing import Choice, ChoicePicker
from serving.classifying import Classification, TextClassifier
from serving.mask_filling import MaskFiller, MaskGuess
from serving.predictor import Predictor
from serving.tagging import Entity, EntityTagger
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
