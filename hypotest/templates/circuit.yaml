# A preregistration about attention heads. It needs "pip install transformers", and downloads GPT-2 (550 MB).
# Edit it freely until it is locked: "hypotest run" locks it, then runs it.
format: 1
title: Do GPT-2's S-inhibition heads help it to name the indirect object?
attach_code: true     # your source files that the plan uses go into the report; never settings files

data:                     # made-up prompts after Wang et al. (2023), "Interpretability in the Wild"
  path: "circuit.jsonl"   # or CSV, or Parquet
  text: prompt
  label: answer           # one token, with the space before it
  test_share: 1           # test on all of them

models:
  gpt2: {architecture: "hf:openai-community/gpt2", pretrained: true}   # or "hf:./my-folder"

conditions:
  intact:     {}
  unrelated:  {text: counterfactual}   # the same sentences about three other people
  # Heads 3 and 9 of layer 7, and two more, give what they would for the unrelated prompt:
  inhibition: {ablate: patch, from: counterfactual, heads: {7: [3, 9], 8: [6, 10]}, position: last}
  any_four:   {like: inhibition}       # the matched control: four other heads, drawn anew for each prompt
  each:       {ablate: patch, from: counterfactual, sweep: each_head, position: last}

measures:                 # accuracy, log_probability and divergence need no entry
  gap: {measure: logit_difference, against: foil}

controls:                 # did the experiment itself work? A failure makes the verdicts invalid
  knows_the_task: {measure: gap, predict: intact > 1}

hypotheses:
  these_heads_matter:
    null: Patching these four heads costs at most half a logit more than patching four others.
    alternative: It costs over half a logit more.
    measure: gap
    predict: inhibition < any_four
    margin: 0.5           # the smallest effect that matters

show:                     # measured and drawn, never judged
  gaps:  {measure: gap, terms: [intact, unrelated, inhibition, any_four]}
  heads: {measure: gap, terms: [intact - each]}   # a map of all 144 heads; most of the run's time

analysis: {unit: example} # one network: the verdict is about new prompts like these
