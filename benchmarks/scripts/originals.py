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

COMMANDS = {
    "run_clm": (
        "python train.py --model_name_or_path models/llama --dataset_name data/texts --block_size 32"
        " --per_device_train_batch_size 4 --per_device_eval_batch_size 8 --learning_rate 2e-3"
        " --do_train --do_eval --output_dir test-clm"
    ),
    "alpaca_lora": "python train.py --base_model models/llama",
    "stanford_alpaca": (
        "torchrun --nproc_per_node=1 train.py --model_name_or_path models/llama"
        " --data_path data/instructions/train.jsonl --output_dir alpaca --num_train_epochs 3"
        " --per_device_train_batch_size 4 --gradient_accumulation_steps 3 --eval_strategy no"
        " --save_strategy steps --save_steps 2000 --save_total_limit 1 --learning_rate 2e-3 --weight_decay 0."
        " --warmup_steps 0.03 --lr_scheduler_type cosine --logging_steps 1"
    ),
    "starcoder": "python train.py --model_path models/llama --dataset_name data/problems --split train --streaming",
    "peft_lorafa": "python train.py --lorafa",
    "trl_sft": (
        "python train.py --model_name_or_path models/llama --dataset_name data/chats --learning_rate 4.0e-3"
        " --num_train_epochs 1 --per_device_train_batch_size 4 --gradient_accumulation_steps 2 --bf16 false"
        " --eval_strategy steps --eval_steps 25 --use_peft --lora_r 8 --lora_alpha 16 --output_dir llama-sft"
    ),
    "trl_reward": (
        "python train.py --model_name_or_path=models/llama --output_dir=reward-model --bf16=false"
        " --per_device_train_batch_size=4 --num_train_epochs=1 --learning_rate=5e-4 --report_to=wandb"
        " --logging_steps=10 --eval_strategy=steps --max_length=64"
    ),
}
"""How to start each case whose original needs arguments. The others start with `python train.py`."""
