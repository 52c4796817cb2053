"""PyTorch models: timm, torchvision, checkpoints, exported programs and users' own modules."""
