"""Fetching a model from the Hugging Face hub, or from its cache."""

import contextlib
import logging
import os
import re

from core import filesystem
from core.errors import InputError, listing
from core.json_text import read_json
from model_io import hugging_face_tokenizer as tokenizer_files
from model_io import sentence_transformers as sentence_files
from model_io.families import family_of
from model_io.hugging_face import CONFIG_FILE, SHARD_INDEX_FILE, WEIGHTS_FILE

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?")
_FILES = [CONFIG_FILE, WEIGHTS_FILE, SHARD_INDEX_FILE, "model-*-of-*.safetensors"]
_FILES += [*tokenizer_files.FILES, *sentence_files.FILES]

_NOT_HERE = "is neither a checkpoint or folder here, nor a model"
# By the name of the client's error class, or else by the HTTP status.
_CAUSES: dict[str | int | None, str] = {
    "GatedRepoError": "is gated. Accept its terms on its page of the Hugging Face hub, and set "
    "HF_TOKEN to a token of that account.",
    "RepositoryNotFoundError": f"{_NOT_HERE} on the Hugging Face hub. Check the name, or set "
    "HF_TOKEN if the model is private.",
    "RevisionNotFoundError": "names a revision that the model does not have. Check what follows @.",
    "RemoteEntryNotFoundError": f"has no {CONFIG_FILE}, so it is not a transformers model.",
    "DisabledRepoError": "has been disabled on the Hugging Face hub. Choose another model.",
    401: "cannot be fetched: the Hugging Face hub refuses the token. Correct or unset HF_TOKEN.",
    429: "cannot be fetched: the Hugging Face hub's rate limit is reached (429). Try again later, "
    "or set HF_TOKEN for a higher limit.",
}


def is_hub_name(name: str) -> bool:
    """Whether `name` could be a model on the hub, rather than a mistyped path."""
    model, _, _ = name.partition("@")
    looks_like_a_path = ".ckpt" in name or ("/" in model and filesystem.isdir(model.split("/")[0]))
    return bool(_HUB_NAME.fullmatch(name)) and not looks_like_a_path


def download(name: str) -> str:
    """Returns the folder of a hub model, fetched if it is not cached. `@` names a revision."""
    import huggingface_hub

    model, _, revision = name.partition("@")
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    if "HF_HUB_VERBOSITY" not in os.environ:
        logger.setLevel(logging.ERROR)
    try:
        # The config comes alone first, so that a wrong model costs no large download.
        config_file = huggingface_hub.hf_hub_download(model, CONFIG_FILE, revision=revision or None)
        family_of(read_json(config_file), name)
        # The cache names its folder after the commit. A branch may have moved on since.
        return _snapshot(model, commit=os.path.basename(os.path.dirname(config_file)))
    except InputError:
        raise
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        raise InputError(f"{name} {_explanation(error)}") from error
    finally:
        logger.setLevel(level)


def _snapshot(model: str, commit: str) -> str:
    import huggingface_hub as hub
    from huggingface_hub import errors

    def fetch(local_files_only: bool) -> str:
        return hub.snapshot_download(
            model, revision=commit, allow_patterns=_FILES, local_files_only=local_files_only
        )

    def has_listing() -> bool:
        with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
            return bool(hub.get_cached_repo_tree(model, revision=commit))
        return False

    if has_listing():
        with contextlib.suppress(errors.IncompleteSnapshotError):
            return fetch(local_files_only=True)  # This way shows no progress bars.
    folder = fetch(local_files_only=False)
    if has_listing():
        return folder
    # The client has returned whatever another library cached. That will do only if each file
    # that changes the results is there, or is known not to exist.
    needed = [WEIGHTS_FILE, tokenizer_files.CONFIG_FILE, sentence_files.MODULES_FILE]
    if os.path.exists(os.path.join(folder, sentence_files.MODULES_FILE)):
        needed += [sentence_files.ENCODER_FILE, sentence_files.MODEL_FILE]
    unknown = [file for file in needed if not hub.try_to_load_from_cache(model, file, None, commit)]
    if unknown:
        raise InputError(
            f"the Hugging Face hub did not list the files of {model}, since it is offline, busy or "
            f"down, and the cache does not say whether the model has {listing(unknown)}.\n"
            f"Try again when the hub answers. To use the cached files alone, name {folder}."
        )
    return folder


def _explanation(error: BaseException) -> str:
    """Words the cause and the way out. The client wraps a failed request in a cache miss."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    status = getattr(response, "status_code", None)
    if known := _CAUSES.get(type(error).__name__) or _CAUSES.get(status):
        return known
    if status and status >= 500:
        return f"cannot be fetched: the Hugging Face hub is down ({status}). Try again later."
    cause = str(error.__cause__ or error).strip().split("\n")[0]
    return f"{_NOT_HERE} that the Hugging Face hub would serve ({cause})"


def public_name(name: str) -> str:
    """Returns a model's name on the hub, or its folder's, which says nothing of where that is."""
    if is_hub_name(name) and not os.path.exists(name):
        return name
    folder, last = os.path.split(os.path.abspath(name))
    return os.path.basename(folder) if ".ckpt" in last else last
