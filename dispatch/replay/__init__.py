"""Recording a launch on one GPU, and replaying it on another.

It plugs into `dispatch.hook`, and the rest of `dispatch` never imports it.
"""
