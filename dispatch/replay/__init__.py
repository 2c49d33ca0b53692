"""Recording a launch on one GPU, and replaying it on another."""
