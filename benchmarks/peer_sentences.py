"""sentence-transformers as a contestant: its models and losses, in a bare loop."""

import os
from collections.abc import Callable
from typing import Any

import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses

from benchmarks.protocol import (
    BATCH_SIZE,
    MATRIX_SIZE,
    MAX_SEQ_LENGTH,
    VECTORS,
    Job,
    in_batches,
    take_turns,
)

Play = Callable[[Any], object]


def train(job: Job) -> Play:
    torch.manual_seed(0)
    model = SentenceTransformer(job["model"], device="cpu")
    model.max_seq_length = MAX_SEQ_LENGTH
    loss = (losses.CoSENTLoss if job["is_scored"] else losses.MultipleNegativesRankingLoss)(model)
    matrices, vectors = ([p for p in model.parameters() if p.dim() == n] for n in (2, 1))
    groups = [{"params": matrices, "weight_decay": 0.01}, {"params": vectors, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, job["learning_rate"], eps=1e-6, fused=True)
    num_steps = sum(map(len, job["rounds"])) // BATCH_SIZE
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, num_steps // 10, num_steps)

    def play(rows: Any) -> object:
        if rows == VECTORS:
            return model.encode(job["dev"]).tolist()
        model.train()
        for batch in in_batches(rows):
            pairs, scores = zip(*batch, strict=True)
            columns = [model.preprocess(list(texts)) for texts in zip(*pairs, strict=True)]
            loss(columns, torch.tensor(scores)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        return None

    return play


def embed(job: Job) -> Play:
    model = SentenceTransformer(job["model"], device="cpu")
    model.encode(job["sample"][:BATCH_SIZE])
    return model.encode


if __name__ == "__main__":
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE)
    take_turns({"train": train, "embed": embed}, lambda: matrix @ matrix)
