import json

import numpy as np

import bertkit
from tests.support import refusal, write


def test_token_features_equal_the_keras_model_and_pool_into_an_array(
    two_layers, tmp_path, tokenizer
):
    flags = {"init_checkpoint": two_layers, "input_file": write(tmp_path / "in", "a ||| cat\n\n")}
    bertkit.run("extract_features", **flags, layers="0,-1", output_file=tmp_path / "out.jsonl")
    pair, blank = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert (blank["linex_index"], [f["token"] for f in blank["features"]]) == (
        1,
        ["[CLS]", "[SEP]"],
    )

    ids = tokenizer.convert_tokens_to_ids(["[CLS]", "a", "[SEP]", "cat", "[SEP]"])
    inputs = {"input_ids": np.array([ids]), "segment_ids": np.array([[0, 0, 0, 1, 1]])}
    layers = np.concatenate(bertkit.load_encoder(two_layers)(inputs)["all_encoder_layers"])
    written = [[f["layers"][index]["values"] for f in pair["features"]] for index in range(2)]
    np.testing.assert_allclose(written, layers, atol=1e-5)

    bertkit.run("extract_features", **flags, output_file=tmp_path / "out.npy")
    np.testing.assert_allclose(np.load(tmp_path / "out.npy")[0], layers[-1].mean(0), atol=1e-5)
    assert "has 2 layers" in refusal(
        "extract_features", **flags, layers=2, output_file=tmp_path / "x"
    )
