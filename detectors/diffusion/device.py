"""Where the networks run."""

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
torch.backends.cudnn.allow_tf32 = False  # Its default would round a GPU's convolutions below float32.
