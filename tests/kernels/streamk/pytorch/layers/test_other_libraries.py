"""Converted models in the hands of other libraries. Nothing is downloaded."""

import argparse
import importlib
import pickle
import sys
import warnings
from pathlib import Path

import pytest
import torch

from tests.kernels.streamk.pytorch.layers.models import Mixed, check, converted
from tests.pytorch.support import reals
from wavec.bench import language_model
from wavec.kernels.streamk import report_linears, restore_linears

pytestmark = pytest.mark.slow
TOKENS = torch.tensor([[1, 5, 7, 9, 11]])
SIZES = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "eos_token_id": 0}


@pytest.fixture
def transformers(monkeypatch):
    """It imports a package called `kernels`, which this repository's folder would hide."""
    root = Path(__file__).parents[5]
    monkeypatch.setattr(sys, "path", [each for each in sys.path if Path(each).resolve() != root.resolve()])
    return importlib.import_module("transformers")


@pytest.mark.parametrize(("family", "layers"), [("gpt2", 5), ("llama", 8)])
def test_a_language_model_generates_and_is_saved(family, layers, transformers, launches, tmp_path):
    config = transformers.AutoConfig.for_model(family, **SIZES, intermediate_size=16, tie_word_embeddings=True)
    model = converted(original := transformers.AutoModelForCausalLM.from_config(config).eval())
    assert (len(report_linears(model).converted), report_linears(model).left) == (layers, {})
    check(launches, 3 * layers, model.generate, original.generate, TOKENS, min_new_tokens=3, max_new_tokens=3)
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    check(launches, layers, lambda: model(TOKENS).logits, lambda: loaded(TOKENS).logits)


def language_models(transformers, family, **options):
    """One as it comes and its converted copy, and a prompt that is long enough for attention to be redirected."""
    sizes = SIZES | {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 16}
    config = transformers.AutoConfig.for_model(family, **sizes, num_key_value_heads=2, **options)
    original = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in original.named_parameters():  # so that the scores are far from even
        if "att" in name:
            parameter.data *= 10
    return original, converted(original), torch.randint(1, 20, (2, 260))


@pytest.mark.parametrize(
    ("family", "layers", "name"), [("gpt2", 5, "transformer.h.0.attn"), ("llama", 8, "model.layers.0.self_attn")]
)
@torch.no_grad()
def test_long_causal_attention_follows_the_layers_and_is_restored(family, layers, name, transformers, launches):
    original, model, prompt = language_models(transformers, family)
    assert report_linears(model).attention == (name,) and name in str(report_linears(model)).splitlines()[1]
    check(launches, layers + 1, lambda: model(prompt).logits, lambda: original(prompt).logits)
    for cache in ("dynamic", "static"):
        options = {"min_new_tokens": 2, "max_new_tokens": 2, "cache_implementation": cache}
        check(launches, 2 * layers + 1, model.generate, original.generate, prompt, **options)
    assert report_linears(restore_linears(model)).attention == ()
    check(launches, 0, lambda: model(prompt).logits, lambda: original(prompt).logits)


@pytest.mark.parametrize("case", ["padding", "window", "eager", "gradients", "traced", "compiled"])
def test_other_attention_stays_on_torch(case, transformers, launches):
    original, model, prompt = language_models(transformers, "mistral", sliding_window=100 if case == "window" else None)
    mask = (torch.arange(260) >= torch.tensor([[0], [7]])).long() if case == "padding" else None
    if case == "eager":
        model.set_attn_implementation("eager")
        assert report_linears(model).attention == ()

    def run(prompt):
        return model(prompt, mask, use_cache=False).logits

    with torch.set_grad_enabled(case == "gradients"), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if case == "traced":
            model.requires_grad_(False)
            run = torch.jit.trace(run, prompt.flip(1), check_trace=False)
        elif case == "compiled":
            run = torch.compile(run, backend="eager", fullgraph=True)
        check(launches, 8, run, lambda prompt: original(prompt, mask).logits, prompt)


def test_hugging_faces_function_still_pickles_and_can_be_replaced(transformers, monkeypatch):
    _, model, _ = language_models(transformers, "llama")
    saved = pickle.dumps(transformers.AttentionInterface()["sdpa"])
    assert b"wavec" not in saved
    assert pickle.loads(saved) is transformers.integrations.sdpa_attention.sdpa_attention_forward
    monkeypatch.setitem(transformers.AttentionInterface._global_mapping, "sdpa", pickle.loads(saved))
    assert report_linears(model).attention == ()


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_onnx_file_holds_only_standard_ops(dynamo, tmp_path):
    pytest.importorskip("onnxscript")
    from onnx.reference import ReferenceEvaluator

    model, x, file = (
        converted(Mixed().float().eval()),
        reals(2, 5, 6, dtype=torch.float32),
        str(tmp_path / "model.onnx"),
    )
    with pytest.warns(UserWarning, match="runs on torch, since ONNX has no wavec op"):
        torch.onnx.export(model, (x,), file, dynamo=dynamo, input_names=["x"])
    (result,) = ReferenceEvaluator(file).run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.tensor(result), model(x))


def test_the_benchmark_of_a_quantized_language_model(transformers, monkeypatch):
    config = transformers.AutoConfig.for_model("gpt2", **SIZES, tie_word_embeddings=True)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    monkeypatch.setattr(language_model, "interleave", lambda rivals, _: {key: [1.0] for key in rivals})
    options = argparse.Namespace(
        dtype=["f32"], task=["prefill"], quantize=[("int4", None)], prompt=5, tokens=1, rounds=1
    )
    with torch.no_grad():
        dense, _, quantized = language_model.measure_formats(model, TOKENS, options)
        assert dense[3] == f"{model(TOKENS, labels=TOKENS).loss.exp():.2f}"
    assert quantized[1] == "int4" and float(quantized[3]) == pytest.approx(float(dense[3]), rel=0.05)
