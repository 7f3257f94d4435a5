"""Run the trials of a plan whose source is PyTorch networks. This is the only part of `sources` that imports torch.

Start with `preparation.prepare_networks`. It validates the inputs (see `preflight`) and returns an object that can run
the plan. The work is then divided as follows:

Running:
    experiment: Evaluates all networks, in this process, in workers or on Slurm, and assembles the results.
    evaluation: Measures all cells of one network, which is one model with one seed.
    example_parts: Divides a split into the parts that successive looks over examples add.
    weights: Loads, trains or derives that network's weights.
    source_images: Generates and stores adversarial images for transfer attacks, using a source model's network.
    command_checkpoints: Collects the checkpoints that the user's training commands write.
    assignment: Holds what a worker process needs in order to run its jobs.
    weight_records: Describes weights that come from the user's code, so that a worker can check that it has the same.
    in_memory: Runs the trials of `hypotest.measure`, whose module and data are Python objects.

Inputs:
    cache: Reads each dataset and Python file once.
    inputs: Builds datasets and networks, and checks that they do not change during a run.

Stored work:
    artifacts: Stores tensors under keys that describe how they were computed.
    provenance: Records which inputs of the user's code each artifact depends on.
    replay: Repeats finished trials to test whether an edit changed them.

Results:
    tabulation: Turns finished evaluations into the tables that the analysis reads.
    model_records: Describes each model's data and weights for the manifest.
    swept_tokens: Records which tokens a sweep over positions covered.
    costs: Estimates the remaining work.
    versions: Lists the versions of the libraries in use.
"""
