"""A causal language model and its data, as the loop uses them."""

import transformers

from tuner.training import ranks
from tuner.training.loss import IGNORED, Loss, cross_entropy, padded
from tuner.training.plan import Indices
from tuner.training.tasks import pretrained
from tuner.training.tasks.lm.data import Config, Data


class LanguageModel(pretrained.Saved):
    def __init__(self, config: Config, data: Data) -> None:
        self.data = data
        self.device = ranks.device()
        self.companions = [data.tokenizer]
        transformers.utils.logging.disable_progress_bar()
        if isinstance(config.model, str) or config.init_from:
            self.model = pretrained.fresh_model("AutoModelForCausalLM", str(config.source))
            return
        sizes = config.model
        end = data.tokenizer.eos_token_id
        settings = transformers.GPT2Config(
            vocab_size=len(data.tokenizer),
            n_positions=config.data.block_size,
            n_embd=sizes.width,
            n_layer=sizes.layers,
            n_head=sizes.heads,
            n_inner=sizes.feedforward,
            activation_function="gelu_pytorch_tanh",
            bos_token_id=end,
            eos_token_id=end,
            resid_pdrop=sizes.dropout,
            embd_pdrop=sizes.dropout,
            attn_pdrop=sizes.dropout,
        )
        self.model = transformers.GPT2LMHeadModel(settings)

    def loss(self, split: str, batch: Indices, smoothing: float) -> Loss:
        examples = self.data.splits[split]
        blocks = [examples.blocks[index] for index in batch]
        targets = padded([block[1:] for block in blocks], IGNORED, self.device)
        for row, block, predicted in zip(targets, blocks, examples.tokens[batch], strict=True):
            row[: len(block) - 1 - predicted] = IGNORED  # the prompt
        # Padding is on the right, where a causal model does not look, so it needs no mask.
        logits = self.model(padded([block[:-1] for block in blocks], 0, self.device), use_cache=False).logits
        real = targets != IGNORED
        if real.all():  # spares a copy of the largest tensor there is
            return cross_entropy(logits.flatten(0, 1), targets.flatten(), smoothing)
        return cross_entropy(logits[real], targets[real], smoothing)

    def evaluate(self, split: str, batch: Indices, beam: int) -> tuple[float, list[str]]:
        return self.loss(split, batch, 0.0).true.item(), []


build = LanguageModel
