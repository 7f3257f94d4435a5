"""Run the trials of a network design. This is the only part of `sources` that imports torch.

Start with `preparation.prepare_networks`. It validates the inputs (see `preflight`) and returns an object that can run
the plan. The work is then divided as follows:

Running:
    experiment: Evaluates all networks, in this process, in workers or on Slurm, and assembles the results.
    evaluation: Measures all cells of one network, which is one model with one seed.
    weights: Loads, trains or derives that network's weights.
    source_images: Makes and stores adversarial images on other models' networks.
    command_checkpoints: Collects the checkpoints that the user's training commands write.
    assignment: Holds what a worker process needs in order to run its jobs.
    weight_records: Describes the initial weights and checkpoints that come from the user's code.

Inputs:
    cache: Reads each dataset and Python file once.
    inputs: Builds datasets and networks, and checks that they do not change during a run.

Stored work:
    artifacts: Stores tensors under keys that describe how they were computed.
    provenance: Records which inputs of the user's code each artifact depends on.
    replay: Repeats finished trials to test whether an edit changed them.

Results:
    tabulation: Turns finished evaluations into the tables that the analysis reads.
    costs: Estimates the remaining work.
    versions: Lists the versions of the libraries in use.
"""
