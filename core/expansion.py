"""How far a compressed file may expand: gzip, a workbook or Parquet. Text takes 3 to 30 times."""

from core.errors import InputError

MAX_EXPANSION = 100
ALWAYS_ALLOWED_BYTES = 64 << 20
# So much is unpacked before any is used, or a refusal would come only after minutes of work.
TRIAL_BYTES = 256 << 20


def check_expansion(path: str, packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed_bytes):
        raise InputError(
            f"{path} expands to more than {MAX_EXPANSION} times its size, which real text does "
            "not. If it is the right file, unpack it, or save it as plain text or CSV."
        )
