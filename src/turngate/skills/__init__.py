"""Skills: folders of instructions that the model is told of and that a user can call on."""
