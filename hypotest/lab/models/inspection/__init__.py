"""Find out how an arbitrary torch module works, by running it on a few examples.

Start with `tracing`, which records one forward pass using the tools in `hooks`. `Network` gives that record to:

- `outputs`, which finds the logits in what the module returns;
- `norm_layers`, which finds the layers with running statistics, and checks that those can be replaced;
- `heads`, which finds the classification head, whose input serves as the features;
- `call_order`, which finds the layers whose outputs can be computed once and reused under several conditions;
- `validation`, which rejects modules that would give misleading results.

`channels_last` checks whether the module can be run in that faster memory format.

For ablations, `activation_sites` gives access to activations and `activation_layouts` identifies their axes. `copying`
makes independent copies of modules, and `modification` checks a user's changes to one.
"""
