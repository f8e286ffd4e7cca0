import numpy as np

from core.shared_options import ModelOptions
from data.batches.examples import Example
from devices.replicas import Devices
from inference import packed_inference
from modeling.config import BertConfig
from modeling.task_model import FeatureExtractor
from tests.support import CONFIG


def part(seed, longest):
    rng = np.random.default_rng(seed)
    lengths = [longest, *rng.integers(3, longest, 200)]
    return [Example(rng.integers(5, 99, n), np.zeros(n), np.arange(n)) for n in lengths]


def test_the_parts_of_a_file_share_a_compiled_shape_until_one_outgrows_it(monkeypatch):
    shapes, fill_batch = set(), packed_inference.fill_batch

    def noting(rows, shape):
        shapes.add(shape)
        return fill_batch(rows, shape)

    model = FeatureExtractor(BertConfig.from_dict(CONFIG), [-1])
    compiled, plain = (
        packed_inference.Inference(model, Devices(ModelOptions(xla=xla))) for xla in ("on", "off")
    )
    for seed, longest, num_shapes in ((0, 16, 1), (1, 15, 1), (2, 16, 1), (3, 30, 2), (4, 16, 2)):
        examples = part(seed, longest)
        with monkeypatch.context() as patch:
            patch.setattr(packed_inference, "fill_batch", noting)
            outputs = compiled(examples, 512)
        assert len(shapes) == num_shapes
        np.testing.assert_allclose(*map(np.concatenate, (outputs, plain(examples, 512))), atol=1e-4)


def test_a_few_long_texts_do_not_lengthen_the_rows_of_the_short_ones(monkeypatch):
    rows_by_longest, fill_batch = {}, packed_inference.fill_batch

    def noting(rows, shape):
        rows_by_longest[max(len(each) for row in rows for each in row)] = shape.row_length
        return fill_batch(rows, shape)

    config = BertConfig.from_dict(CONFIG | {"max_position_embeddings": 256})
    run = packed_inference.Inference(
        FeatureExtractor(config, [-1]), Devices(ModelOptions(xla="off"))
    )
    examples = part(0, 16)
    examples.insert(7, part(1, 250)[0])
    alone = [run([examples[index]], 512)[0] for index in (6, 7, 8)]
    monkeypatch.setattr(packed_inference, "fill_batch", noting)
    outputs = run(examples, 512)
    assert rows_by_longest.pop(250) == 250
    assert max(rows_by_longest.values()) < 128
    np.testing.assert_allclose(*map(np.concatenate, (outputs[6:9], alone)), atol=1e-4)
