"""ELECTRA-Small's encoder (Clark et al., arXiv 2003.10555): BERT's, on narrower embeddings."""

from typing import Any

from modeling.config import BertConfig
from modeling.embeddings import Embeddings
from modeling.encoder import Encoder
from modeling.layers import scoped
from modeling.types import Tensor, Variable


class ProjectedEmbeddings(Embeddings):
    """BERT's embeddings at `embedding_size`, and a dense layer from that to the hidden size."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config.for_embeddings(), **kwargs)
        self.projection = self.dense("projection", self.config.hidden_size, config.hidden_size)

    def call(self, *ids: Tensor, **kwargs: Any) -> Tensor:
        return self.projection(super().call(*ids, **kwargs)).summed()

    def named_weights(self) -> dict[str, Variable]:
        return super().named_weights() | scoped({"projection": self.projection})


class ElectraEncoder(Encoder):
    embeddings_class = ProjectedEmbeddings
