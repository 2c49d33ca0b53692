"""What `make tables` and `make gpu-kit` run. None of it is installed."""
