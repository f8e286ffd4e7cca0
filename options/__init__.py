"""Every command's options, as frozen dataclasses. A field is a flag of the same name.

Nothing here imports TensorFlow, so `--help` and mistakes in flags are answered at once.
"""
