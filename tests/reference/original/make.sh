#!/usr/bin/env bash
# Writes the outputs in this folder with google-research/bert itself, on a model that it makes.
# It needs Python 3.7, with: pip install tensorflow==1.15.5 'protobuf<3.21' bert-tensorflow==1.0.1
set -euo pipefail
cd "$(dirname "$0")"
work=$(mktemp -d)
original() { python -m "bert.$1" --vocab_file=vocab.txt --max_seq_length=32 "${@:2}"; }
pretraining() {
  python -m bert.run_pretraining --bert_config_file=bert_config.json --max_seq_length=32 \
    --input_file=records.tfrecord --max_predictions_per_seq=5 "$@"
}
keep() { cp "$work/$1/model.ckpt-$2".{index,data*} "$1"; cp "$work/$1/$3" "$1"; }

mkdir -p pretrained classifier
original create_pretraining_data --input_file=corpus.txt --output_file=records.tfrecord \
  --max_predictions_per_seq=5 --dupe_factor=2
pretraining --do_train --do_eval --num_train_steps=3 --num_warmup_steps=0 --train_batch_size=4 \
  --learning_rate=0.01 --eval_batch_size=4 --max_eval_steps=2 --output_dir="$work/pretrained"
keep pretrained 3 eval_results.txt
model=(--bert_config_file=bert_config.json --init_checkpoint=pretrained/model.ckpt-3)
original extract_features "${model[@]}" --input_file=texts.txt --output_file=features.jsonl --layers=-1,-2
original run_classifier "${model[@]}" --task_name=MRPC --data_dir=. --do_train --do_predict \
  --train_batch_size=2 --num_train_epochs=50 --learning_rate=0.002 --output_dir="$work/classifier"
keep classifier 100 test_results.tsv
