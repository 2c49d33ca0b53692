"""Recording a launch on one GPU, and replaying it on another. It plugs into `dispatch.hook`; the core never imports it."""
