# A preregistration for your own script, in any language. Edit it freely until it is locked.
# Try it with "hypotest run PLAN --pilot 3" first.
# Once the study has run, an edit that changes its results makes the hypotheses exploratory.
format: 1
title: Does a wider network classify digits better?
attach_code: true     # attach the source files that the plan uses to the report (settings files are never attached)

seeds: 12                       # the command runs once for each model and seed

models:
  net:
    # The command runs in this folder, without a shell. {out} is a new folder for each run.
    command: python "command.py" --seed {seed} --hidden {hidden} --out {out}
    sweep: {options.hidden: [8, 64]}            # two models, net[8] and net[64]
    results: "{out}/metrics.json"               # CSV, JSON or any other table
    timeout: 600                                # seconds
    # inputs: [data, "!notes.log"]              # files that the runs read are locked automatically; this adds or excludes others

measures:
  accuracy: {column: test_accuracy}

analysis:
  looks: [6, 12]                # analyse after six seeds, and stop there if the hypothesis is decided

controls:                       # checks that the experiment worked; if one fails, the hypotheses on its model are invalid
  trained: {predict: net > 0.5}

hypotheses:
  wider_is_better:
    null: The wider network gains at most one point of accuracy.
    alternative: It gains more.
    predict: net[64] > net[8]
    margin: 0.01                                # the smallest effect that matters
