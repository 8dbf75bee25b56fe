"""The twenty public scripts, picked before any was tuned. `cases/NAME.py` rebuilds each one small."""

ORIGINALS = {
    # The Trainer
    "whisper_blog": "huggingface/blog, fine-tune-whisper.md",
    "wav2vec2_blog": "huggingface/blog, fine-tune-wav2vec2-english.md",
    "course_translation": "huggingface/course, chapters/en/chapter7/4.mdx",
    "classification_guide": "huggingface/transformers, docs/source/en/tasks/sequence_classification.md",
    "run_clm": "huggingface/transformers, examples/pytorch/language-modeling/run_clm.py",
    "alpaca_lora": "tloen/alpaca-lora, finetune.py",
    "stanford_alpaca": "tatsu-lab/stanford_alpaca, train.py",
    "starcoder": "bigcode-project/starcoder, finetune/finetune.py",
    "peft_lorafa": "huggingface/peft, examples/lorafa_finetune/lorafa_finetuning.py",
    # TRL
    "trl_sft": "huggingface/trl, trl/scripts/sft.py",
    "llama2_guanaco": "Maxime Labonne's notebook that makes llama-2-7b-miniguanaco",
    "stack_llama_dpo": "huggingface/trl, examples/research_projects/stack_llama_2/scripts/dpo_llama2.py",
    "grpo_demo": "Will Brown's gist grpo_demo.py",
    "trl_reward": "huggingface/trl, examples/scripts/reward_modeling.py",
    # Unsloth
    "unsloth_alpaca": "unslothai/notebooks, Llama3.1_(8B)-Alpaca",
    "unsloth_grpo": "unslothai/notebooks, Qwen3_(4B)-GRPO",
    # Lightning
    "lightning_glue": "Lightning-AI/tutorials, lightning_examples/text-transformers",
    "lightning_autoencoder": "Lightning-AI/pytorch-lightning, README.md",
    "lightning_cifar": "Lightning-AI/tutorials, lightning_examples/cifar10-baseline",
    "lightning_t5": "patil-suraj/exploring-T5, t5_fine_tuning.ipynb",
}
