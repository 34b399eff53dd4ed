"""Tiny models under the real Trainer, against the library call on their unpadded examples."""

import pytest
import torch
from torch.utils.data import IterableDataset

import gengap

transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
MeasureCallback = gengap.integrations.huggingface.MeasureCallback

N = 50_000
SIZES = {"hidden_size": 8, "intermediate_size": 6, "num_hidden_layers": 1, "num_attention_heads": 2}
_generator = torch.Generator().manual_seed(0)
EXAMPLES = [
    {"input_ids": torch.randint(2, 9, (3 + i % 3,), generator=_generator).tolist(), "label": i % 2}
    for i in range(14)
]


def tokenizer():
    from tokenizers import Tokenizer, models

    words = Tokenizer(models.WordLevel({str(word): word for word in range(9)}, "0"))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="0", mask_token="1"
    )


def bert(kind="BertForSequenceClassification"):
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=9, max_position_embeddings=5, **SIZES)
    return getattr(transformers, kind)(config)


def lora():
    return peft.get_peft_model(bert(), peft.LoraConfig(task_type="SEQ_CLS", r=2))


def trainer(folder, model, *callbacks, data=None, collator=None, kind=None, **settings):
    settings = {
        "num_train_epochs": 2,
        "per_device_train_batch_size": 4,
        "learning_rate": 0.01,
        "save_strategy": "no",
        "logging_strategy": "epoch",
    } | settings
    arguments = transformers.TrainingArguments(
        folder, use_cpu=True, report_to=[], disable_tqdm=True, **settings
    )
    # The Trainer drops the column that the model does not take.
    data = data or [example | {"text": "unused"} for example in EXAMPLES]
    collator = collator or transformers.DataCollatorWithPadding(tokenizer())
    return (kind or transformers.Trainer)(
        model, arguments, collator, data, data, callbacks=list(callbacks)
    )


def direct(model, examples=EXAMPLES, change=lambda tokens: tokens):
    batches = [
        {"input_ids": change(torch.tensor([x["input_ids"]])), "labels": torch.tensor([x["label"]])}
        for x in examples
    ]
    return pytest.approx(gengap.local_effective_dimension(model, batches, n=N).value, rel=1e-4)


@pytest.mark.parametrize("make", [bert, pytest.param(lora, marks=pytest.mark.slow)])
def test_it_gets_the_library_calls_result_and_logs_it(make, tmp_path):
    class Listener(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            heard.append(dict(logs))

    heard, model = [], make()
    callback = MeasureCallback(n=N, every_n_epochs=1, before_training=True)
    trainer(tmp_path, model, Listener(), callback, dataloader_drop_last=True).train()
    assert callback.result.value == direct(model)
    assert callback.history[0]["local_ed"] == direct(make())
    assert [(row["epoch"], row["step"]) for row in callback.history] == [(0, 0), (1, 3), (2, 6)]
    assert [row["local_ed"] for row in heard if "local_ed" in row][-1] == callback.result.value
    assert sum("loss" in row for row in heard) == 2


@pytest.mark.slow
@pytest.mark.parametrize("step", [4, 8])
def test_a_resumed_run_keeps_its_history(step, tmp_path):
    whole, resumed = (MeasureCallback(n=N, every_n_steps=4) for _ in range(2))
    trainer(tmp_path, lora(), whole, save_strategy="epoch").train()
    trainer(tmp_path, lora(), resumed).train(str(tmp_path / f"checkpoint-{step}"))
    assert [row["step"] for row in resumed.history][:2] == [4, 8]
    assert resumed.history[0] == whole.history[0]
    if step == 4:
        assert resumed.result.value == pytest.approx(whole.result.value, rel=1e-4)


@pytest.mark.slow
def test_training_is_the_same_with_a_collator_that_draws(tmp_path):
    def weights(*callbacks):
        model, data = bert("BertForMaskedLM"), [{"input_ids": x["input_ids"]} for x in EXAMPLES]
        collator = transformers.DataCollatorForLanguageModeling(
            tokenizer(), mlm_probability=0.6, seed=1
        )
        trainer(tmp_path, model, *callbacks, data=data, collator=collator).train()
        return model.state_dict()

    measured = weights(MeasureCallback(n=N, every_n_steps=3))
    torch.testing.assert_close(measured, weights(), rtol=0, atol=0)


@pytest.mark.slow
def test_mixed_precision_other_data_and_the_best_model(tmp_path):
    model, callback = bert(), MeasureCallback(n=N, data=EXAMPLES[:9], every_n_epochs=1)
    best = {"load_best_model_at_end": True, "metric_for_best_model": "loss"}
    each = {"save_strategy": "epoch", "eval_strategy": "epoch", "greater_is_better": True}
    training = trainer(tmp_path, model, callback, bf16=True, **best, **each)
    training.train()
    first, last = (
        direct(type(model).from_pretrained(tmp_path / f"checkpoint-{step}"), EXAMPLES[:9])
        for step in (4, 8)
    )
    assert training.state.best_model_checkpoint.endswith("-4")
    assert callback.result.value == training.state.log_history[-1]["best_local_ed"] == first
    assert [row["local_ed"] for row in callback.history] == [first, last]


def test_a_model_that_insists_on_its_labels(tmp_path):
    class Insisting(transformers.BertForSequenceClassification):
        def forward(self, input_ids, attention_mask, labels):
            return super().forward(input_ids, attention_mask, labels=labels)

    plain, callback = bert(), MeasureCallback(n=N)
    model = Insisting(plain.config)
    trainer(tmp_path, model, callback, num_train_epochs=1).train()
    plain.load_state_dict(model.state_dict())
    assert callback.result.value == direct(plain)


@pytest.mark.slow
def test_a_loss_that_prepares_the_inputs(tmp_path):
    class Clipping(transformers.Trainer):
        def compute_loss(self, model, inputs, **options):
            inputs["input_ids"] = inputs["input_ids"].clamp_max(4)
            return super().compute_loss(model, inputs, **options)

    model, callback = bert(), MeasureCallback(n=N)
    trainer(tmp_path, model, callback, kind=Clipping).train()
    assert callback.result.value == direct(model, change=lambda tokens: tokens.clamp_max(4))


def test_a_stream_is_refused_before_training(tmp_path):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(EXAMPLES)

    with pytest.raises(gengap.GengapError, match="data=examples"):
        trainer(tmp_path, bert(), MeasureCallback(), data=Stream(), max_steps=2).train()
