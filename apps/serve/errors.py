"""Errors in the form that each protocol's clients read."""

from collections.abc import Mapping

from fastapi.responses import JSONResponse

from core.errors import escaped

OPENAI_PREFIX = "/v1/"

# For each status, its type in text-embeddings-inference and at OpenAI.
_USUAL_TYPES = ("validation", "invalid_request_error")
_TYPES = {
    400: ("empty", "invalid_request_error"),
    429: ("overloaded", "rate_limit_error"),
    500: ("backend", "server_error"),
}
_HEADERS: dict[int, Mapping[str, str]] = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
}


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(escaped(message, keep="\n"))
        self.status = status

    def response(self, path: str) -> JSONResponse:
        theirs, openai = _TYPES.get(self.status, _USUAL_TYPES)
        headers = _HEADERS.get(self.status)
        if not path.startswith(OPENAI_PREFIX):
            return JSONResponse({"error": str(self), "error_type": theirs}, self.status, headers)
        error = {"message": str(self), "type": openai, "param": None, "code": None}
        return JSONResponse({"error": error}, 400 if self.status == 422 else self.status, headers)
