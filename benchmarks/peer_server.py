"""sentence-transformers behind FastAPI, as its users write it: a call to the model a request."""

import sys

import pydantic
import uvicorn
from fastapi import FastAPI, Response
from sentence_transformers import SentenceTransformer


class Texts(pydantic.BaseModel):
    inputs: str | list[str]


def serve(name: str, port: int) -> None:
    model, app = SentenceTransformer(name, device="cpu"), FastAPI()

    @app.post("/embed")
    def embed(body: Texts) -> list[list[float]]:
        return model.encode([body.inputs] if isinstance(body.inputs, str) else body.inputs).tolist()

    app.get("/health")(lambda: Response())
    uvicorn.run(app, port=port, log_level="error")


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
