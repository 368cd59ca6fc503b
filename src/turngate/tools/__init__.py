"""What the model can do, and the approvals that guard it."""
