"""The E-step of dense and diagonal mixtures on an NVIDIA GPU. Its modules import PyTorch and Triton."""
