"""What the model is asked to do: one package per task, with its prompts, training examples and answers."""
