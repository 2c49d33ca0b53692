"""GPU code and what it is stored in: cubins, PTX, NVIDIA's container, LLVM's formats and our manifest."""
