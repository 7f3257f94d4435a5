# A preregistration for your own script, in any language. Edit it freely until it is locked.
# Try it with "hypotest run PLAN --pilot 3" first. Once the study has run, an edit that changes its results makes it exploratory.
format: 1
title: Does a wider network classify digits better?
attach_code: true     # your source files that the plan uses go into the report; never settings files

seeds: 12                       # the command runs once for each model and seed

models:
  net:
    # It runs in this folder, without a shell. {out} is a new folder for each run.
    command: python "command.py" --seed {seed} --hidden {hidden} --out {out}
    sweep: {options.hidden: [8, 64]}            # two models, net[8] and net[64]
    results: "{out}/metrics.json"               # CSV, JSON or any other table
    timeout: 600                                # seconds
    # inputs: [data, "!notes.log"]              # what the runs read is locked anyway; this adds or excludes files

measures:
  accuracy: {column: test_accuracy}

analysis:
  looks: [6, 12]                # stop after six seeds if that decides it

controls:                       # did the experiment itself work? A failure makes the verdicts invalid
  trained: {predict: net > 0.5}

hypotheses:
  wider_is_better:
    null: The wider network gains at most one point of accuracy.
    alternative: It gains more.
    predict: net[64] > net[8]
    margin: 0.01                                # the smallest effect that matters
