"""torchrun --nproc-per-node 2 fine_tune.py DATASET MODEL OUTPUT: fine-tunes on packed chats, with a Trainer.

Run it again after a stop, and it goes on from the last checkpoint in OUTPUT.
"""

import os
import sys

import torch
import transformers

import shardmill


def as_model_inputs(window):
    """Positions that start again from 0 tell the model where each record starts, so it attends within records."""
    return {"input_ids": window["ids"], "position_ids": window["positions"], "labels": window["labels"]}


def make_trainer(dataset, model, output):
    transformers.set_seed(0)
    windows = shardmill.load(dataset).pack("ids", 256, cut=False, segments=True, labels=True).map(as_model_inputs)
    arguments = transformers.TrainingArguments(
        output, max_steps=6, save_steps=2, per_device_train_batch_size=1, use_cpu=not torch.cuda.is_available()
    )
    # An indexed Dataset has a length and items, so the Trainer shuffles it, divides it among ranks and resumes it.
    model = transformers.AutoModelForCausalLM.from_pretrained(model, use_cache=False)
    return transformers.Trainer(model, arguments, train_dataset=windows)


if __name__ == "__main__":
    trainer = make_trainer(*sys.argv[1:])
    os.makedirs(trainer.args.output_dir, exist_ok=True)
    trainer.train(resume_from_checkpoint=transformers.trainer_utils.get_last_checkpoint(trainer.args.output_dir))
    trainer.save_model()
