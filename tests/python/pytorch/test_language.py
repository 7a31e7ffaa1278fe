"""Generators that are made from the models of transformers, against their own `generate`."""

import numpy as np
import pytest
import torch
import transformers
from architectures import ARCHITECTURES, build

import tenon

PROMPT = [5, 17, 90, 3, 44, 121, 9]


def greedy(model, count, **inputs):
    settings = {"max_new_tokens": count, "min_new_tokens": count, "do_sample": False, "use_cache": True}
    return transformers.GenerationMixin.generate(model, **inputs, **settings)[0, -count:].tolist()


@pytest.mark.parametrize("name", ["gpt2", "gpt_neox", "opt", "llama", "qwen3", "gemma2", "phi", "mixtral"])
def test_a_decoder_gives_the_same_logits_and_tokens(name):
    model = build(name)[0].model
    generator = tenon.Generator(model, chunk=4)
    with torch.no_grad():
        expected = model(torch.tensor([PROMPT])).logits[0].numpy()
    np.testing.assert_allclose(generator.logits(PROMPT), expected, atol=1e-4)
    assert generator.stop == (2,)
    tokens = list(generator.generate(PROMPT, 12, suppress=generator.stop))
    assert tokens == greedy(model, 12, input_ids=torch.tensor([PROMPT]))


@pytest.mark.parametrize("name", ["t5", "bart", "whisper"])
def test_an_encoder_and_its_decoder_give_the_same_logits(name):
    model = build(name)[0].model
    source = ARCHITECTURES[name][1](1)[model.main_input_name]
    with torch.no_grad():
        expected = model(source, decoder_input_ids=torch.tensor([PROMPT])).logits[0].numpy()
    generator = tenon.Generator(model, chunk=3)
    if name == "whisper":
        found = generator.logits(PROMPT, inputs={"input_features": source})
    else:
        found = generator.logits(source, decoder_ids=PROMPT)
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def test_a_model_with_another_kind_of_state_is_refused_with_the_cure():
    model = transformers.MambaForCausalLM(transformers.MambaConfig(vocab_size=50, hidden_size=16, num_hidden_layers=1))
    with pytest.raises(tenon.UnsupportedError, match=r"MambaForCausalLM does not run with a plain cache.*export it"):
        tenon.Generator(model.eval())


def test_a_program_with_its_state_in_a_buffer_is_refused_with_the_cure():
    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.zeros(9))

        def forward(self, input_ids):
            return {"logits": self.seen.add_(1) + input_ids[..., None]}

    program = torch.export.export(
        Counting(), (torch.tensor([PROMPT]),), dynamic_shapes=({1: torch.export.Dim.DYNAMIC},)
    )
    with pytest.raises(tenon.UnsupportedError, match=r"changes its buffer 'seen'.*cache as inputs and outputs"):
        tenon.Generator(program)


def test_from_pretrained_to_4_bit_text(tmp_path):
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    generator = tenon.Generator(model, weights="int4")
    assert "Paris" in "".join(generator.chat("What is the capital of France?", 16))
    assert generator.weight_bytes < model.num_parameters()
    generator.save(tmp_path / "model.tenon")
    assert "Paris" in "".join(tenon.Generator(tmp_path / "model.tenon").chat("What is the capital of France?", 16))
