"""The options of `bertkit serve`."""

import os

from core.options import option
from core.shared_options import PredictorOptions, PromptOptions

KEY_VARIABLE = "BERTKIT_API_KEY"


class ServeOptions(PredictorOptions, PromptOptions):
    """Answers HTTP requests with a model, as OpenAI's and Hugging Face's servers do.

    bertkit serve --model=exports/reviews --port=8080

    Open the address in a browser to try the model. /openapi.json describes its routes.
    """

    host: str = option(
        "127.0.0.1", "The address to listen on. 0.0.0.0 lets others in; it needs a key."
    )
    port: int = option(8080, "The port; 0 for any that is free.", minimum=0, maximum=65535)
    api_key: str | None = option(
        None, f"Requests must then carry it as a bearer token. By default, ${KEY_VARIABLE}."
    )
    allow_unauthenticated: bool = option(
        False, "Without a key, answer other machines and any host name too: anyone may use it."
    )
    max_body_bytes: int = option(2 << 20, "A larger request gets status 413.", minimum=1)
    max_texts: int = option(
        2048, "A request with more texts, choices or masks gets status 413.", minimum=1
    )
    max_requests: int = option(
        512, "While so many are being answered or waiting, others get status 429.", minimum=1
    )
    max_batch_tokens: int = option(
        2048, "Requests are joined or split into batches of up to so many tokens.", minimum=1
    )
    threads: int | None = option(
        None, "The threads that the model computes on. By default, one a core.", minimum=1
    )

    @property
    def key(self) -> str:
        """The API key from the flag or the environment. Empty if there is none."""
        return (self.api_key or os.environ.get(KEY_VARIABLE, "")).strip()

    @property
    def is_local_only(self) -> bool:
        """Whether nothing guards the model except that other machines cannot reach it."""
        return not (self.key or self.allow_unauthenticated)
