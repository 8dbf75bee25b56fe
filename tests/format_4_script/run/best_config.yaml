learning_rate: 0.03981
max_grad_norm: 1.0
warmup_steps: 0.02774
num_train_epochs: 3
