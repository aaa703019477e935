import torch

# The tests' networks are too small to gain from threads, and the tests run one to a core.
torch.set_num_threads(1)
