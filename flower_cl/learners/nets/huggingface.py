"""Hugging Face's models, recognised by their methods, so that transformers is never imported."""

from typing import Any

USUAL_RATE = 1e-3
RATE_TIMES_WIDTH = 0.04
"""Gives BERT, of width 768, its customary 5e-5. A narrower model takes larger steps."""


def is_hugging_face(module: Any) -> bool:
    """Whether the module is one of transformers' models, or a wrapper that acts as one."""
    return hasattr(module, "save_pretrained") and hasattr(module, "config")


def learning_rate(module: Any) -> float:
    """The default learning rate, which is lower if a pretrained transformer is being tuned.

    Adam's usual rate would wipe out what the transformer has learned.
    """
    rates = [USUAL_RATE]
    for part in filter(is_hugging_face, module.modules()):
        config = part.config
        body = getattr(part, "base_model", part)
        width = getattr(config, "hidden_size", None)
        is_loaded = getattr(config, "name_or_path", None)
        if width and is_loaded and any(weight.requires_grad for weight in body.parameters()):
            rates.append(RATE_TIMES_WIDTH / width)
    return min(rates)


def class_names(module: Any) -> list[str]:
    """The names that a Hugging Face model's configuration gives its outputs, in their order."""
    if not is_hugging_face(module):
        return []
    names = getattr(module.config, "id2label", None) or {}
    return [names[output] for output in sorted(names)]
