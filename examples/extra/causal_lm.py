"""Runs a pretrained causal language model with its linear layers on wavec, beside the same model on torch.

It needs the `transformers` extra, and downloads the model (270 MB) from Hugging Face unless given a folder.
"""

import argparse
import copy
import statistics
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import wavec
from wavec.kernels.streamk import replace_linears


def generate(model, prompt, count):
    """The new tokens, and how many came each second."""
    start = time.perf_counter()
    tokens = model.generate(**prompt, do_sample=False, min_new_tokens=count, max_new_tokens=count)
    return tokens[0, -count:].tolist(), count / (time.perf_counter() - start)


def compare(original, tokenizer, prompt, count, rounds):
    models = {"torch": original, "wavec": replace_linears(copy.deepcopy(original))}
    tokens, speeds = {}, {name: [] for name in models}
    for model in models.values():
        generate(model, prompt, 2)  # compiles
    for _ in range(rounds):
        for name, model in models.items():
            tokens[name], speed = generate(model, prompt, count)
            speeds[name].append(speed)
    ours, theirs = statistics.median(speeds["wavec"]), statistics.median(speeds["torch"])
    same = tokens["wavec"] == tokens["torch"]
    print(f"{original.dtype}: wavec {ours:.1f} tokens/s, torch {theirs:.1f}, ratio {ours / theirs:.2f}")
    print(f"  {'the same' if same else 'different'} tokens: {tokenizer.decode(tokens['wavec'])!r}")
    if original.dtype == torch.float32 and not same:
        raise SystemExit(f"torch gave {tokenizer.decode(tokens['torch'])!r}")


def simulate_a_layer(model, prompt):
    """The first linear layer, on the activations that the prompt gives it."""
    name, layer = next(each for each in model.named_modules() if isinstance(each[1], torch.nn.Linear))
    seen = []
    with layer.register_forward_hook(lambda _, inputs, output: seen.append((inputs[0], output))):
        model(**prompt)
    x, expected = seen[0]
    with wavec.simulate("gfx942") as simulation:
        result = replace_linears(layer)(x)
    torch.testing.assert_close(result, expected, rtol=2**-7, atol=1e-3)
    print(f"{name} on {tuple(x.shape)} matches torch in {len(simulation.reports)} simulated launch on gfx942")


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--prompt", default="Matrix multiplication matters because")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer(options.prompt, return_tensors="pt")
    for dtype in (torch.float32, torch.bfloat16):
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype)
        compare(model, tokenizer, prompt, options.tokens, options.rounds)
    simulate_a_layer(model, prompt)


if __name__ == "__main__":
    main()
