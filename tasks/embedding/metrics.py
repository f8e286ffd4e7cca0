"""Scoring vectors: by what they retrieve, by rank correlation, or by their nearest neighbours."""

from collections.abc import Mapping, Sequence

import numpy as np

from inference.evaluation import Scores
from inference.sentences import nearest
from tasks.embedding.beir import Collection

_TOP = 10
_LONG_TOP = 100


def ranking_scores(
    rankings: Sequence[Sequence[int]], gains: Sequence[Mapping[int, float]]
) -> Scores:
    """Returns nDCG, MRR and recall as trec_eval does. A ranking lists the best document first."""
    discounts = 1 / np.log2(np.arange(_TOP) + 2)
    by_query = []
    for ranking, relevant in zip(rankings, gains, strict=True):
        if not relevant:
            by_query.append([0.0] * 4)
            continue
        found = np.array([relevant.get(document, 0.0) for document in ranking])
        ideal = np.sort(list(relevant.values()))[::-1]
        reached, best = (each[:_TOP] @ discounts[: len(each)] for each in (found, ideal))
        ranks = np.flatnonzero(found) + 1
        recalls = [np.sum(ranks <= top) / len(relevant) for top in (_TOP, _LONG_TOP)]
        by_query.append([reached / best, np.max((ranks <= _TOP) / ranks, initial=0), *recalls])
    names = (f"ndcg_at_{_TOP}", f"mrr_at_{_TOP}", f"recall_at_{_TOP}", f"recall_at_{_LONG_TOP}")
    return dict(zip(names, np.mean(by_query, axis=0).tolist(), strict=True))


def search(collection: Collection, similarity: str, vectors: np.ndarray) -> list[list[int]]:
    """Ranks the documents for each query. `vectors` has the queries', then the documents'."""
    queries, documents = np.split(vectors, [len(collection.queries)])
    found, _ = nearest(queries, documents, similarity, _LONG_TOP + 1)
    return [
        [n for n in ranking if n in gains or n not in collection.copies.get(query, ())]
        for ranking, query, gains in zip(
            found.tolist(), collection.queries, collection.gains, strict=True
        )
    ]


def pair_cosines(vectors: np.ndarray) -> list[float]:
    """Returns each pair's cosine. `vectors` has each pair's two in turn."""
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return np.sum(units[::2] * units[1::2], axis=1).tolist()


def correlation_scores(cosines: Sequence[float], scores: Sequence[float]) -> Scores:
    from scipy import stats

    if not (np.ptp(cosines) and np.ptp(scores)):
        return {"spearman": 0.0, "pearson": 0.0}
    return {
        "spearman": float(stats.spearmanr(scores, cosines)[0]),
        "pearson": float(stats.pearsonr(scores, cosines)[0]),
    }


def nearest_others(vectors: np.ndarray, similarity: str) -> list[int]:
    """Returns the index of each vector's nearest neighbour."""
    found, _ = nearest(vectors, vectors, similarity, 2)
    return np.where(found[:, 0] == np.arange(len(found)), found[:, -1], found[:, 0]).tolist()
