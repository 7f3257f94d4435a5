"""Build networks, load their weights, and inspect their structure.

Start with `network.Network`, the wrapper through which all other code runs a torch module, and then
`building.build_network`, which creates one from a model's options.

A module comes from `architectures` (built in), `libraries` (timm and torchvision), `transformers`, or a user-defined
function. `weights` loads checkpoints into it, and `inspection` finds its norm layers, features and logits.
`input_format` passes it a batch, and `onednn` speeds up its linear layers on the CPU.
"""
