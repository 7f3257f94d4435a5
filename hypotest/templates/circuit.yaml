# A preregistration about attention heads. It needs "pip install transformers", and downloads GPT-2 (550 MB).
# You can edit it until "hypotest run" locks it and runs it.
format: 1
title: Do GPT-2's S-inhibition heads help it to name the indirect object?
attach_code: true     # attach the source files that the plan uses to the report (settings files are never attached)

data:                     # made-up prompts after Wang et al. (2023), "Interpretability in the Wild"
  path: "circuit.jsonl"   # CSV and Parquet files work too
  text: prompt
  label: answer           # the text that should follow the prompt, with the space before it
  test_share: 1           # test on all of them

models:
  gpt2: {architecture: "hf:openai-community/gpt2", pretrained: true}   # or "hf:./my-folder"

conditions:
  intact:     {}
  unrelated:  {text: counterfactual}   # the same sentences about three other people
  # Replace the outputs of four heads (3 and 9 of layer 7, 6 and 10 of layer 8) by those for the unrelated prompt:
  inhibition: {ablate: patch, from: counterfactual, heads: {7: [3, 9], 8: [6, 10]}, position: last}
  any_four:   {like: inhibition}       # the matched control: four other heads, chosen at random for each prompt
  each:       {ablate: patch, from: counterfactual, sweep: each_head, position: last}
  # To patch every head but these, write keep_only: {heads: {...}}. For a map of blocks by tokens, write
  # layers: "transformer.h.*", sweep: [each_layer, each_position].

measures:                 # accuracy, log_probability and divergence can be used without declaring them
  gap: {measure: logit_difference, against: foil}

controls:                 # checks that the experiment worked; if one fails, the hypotheses on its model are invalid
  knows_the_task: {measure: gap, predict: intact > 1}

hypotheses:
  these_heads_matter:
    null: Patching these four heads costs at most half a logit more than patching four others.
    alternative: It costs over half a logit more.
    measure: gap
    predict: inhibition < any_four
    margin: 0.5           # the smallest effect that matters

show:                     # results that the report describes, but that decide no verdict
  gaps:  {measure: gap, terms: [intact, unrelated, inhibition, any_four]}
  heads: {measure: gap, terms: [intact - each]}   # a map of all 144 heads, which takes most of the running time

analysis:
  unit: example           # there is only one network, so the verdict is about new prompts like these
