# The faithfulness of a circuit (Wang et al., 2023) in distilgpt2. It needs the transformers extra, and downloads the
# model (350 MB).
#
# circuit-faithfulness/prompts.py wrote the prompts, and circuit-faithfulness/find_circuit.py chose the heads on the pilot
# prompts. The pilot and this test have no name in common.
format: 1
title: Do eight of distilgpt2's 72 attention heads suffice to recall a surname?
about: >
  A prompt such as "Today Ben Carter met Jane Smith. Then Jane" should go on with " Smith". The gap is the logit of that
  surname minus that of the other one. Outside the circuit, each head is replaced by its mean over the prompts at each
  position, and the MLPs stay intact. The prompts are drawn at random from one template, 20 first names, 20 surnames and
  6 verbs, so the verdicts are about other prompts from those lists.
known: >
  The heads were chosen on 64 pilot prompts with other names, and this whole plan was then run on those prompts. There the
  gap was 4.26 in the intact model, 3.79 (89%) with the circuit alone, 0.21 with random circuits, 0.37 without the circuit
  and 4.28 without eight other heads. None of the 200 test prompts had been run.

data:
  name: made-up sentences
  path: circuit-faithfulness/test.jsonl
  text: prompt
  label: answer
  test_share: 1

splits:
  quarter: {of: test, part: [0, 0.25]}    # enough for the map, which takes most of the running time

models:
  distilgpt2: {architecture: "hf:distilbert/distilgpt2", pretrained: true}

conditions:
  intact: {}
  circuit:
    ablate: mean
    from: test
    keep_only: {heads: &circuit {0: [1], 1: [2], 2: [3, 11], 3: [2, 10], 4: [6, 9]}}
  random_circuit:  {like: circuit}
  without_circuit: {ablate: mean, from: test, heads: *circuit}
  without_random:  {like: without_circuit}

  # In the column "exchanged", the two people have each other's surnames.
  patched:    {ablate: patch, from: exchanged, layers: "transformer.h.*", sweep: [each_layer, each_position]}
  at_surname: {ablate: patch, from: exchanged, layers: transformer.h.1, position: {column: answer}}
  at_foil:    {ablate: patch, from: exchanged, layers: transformer.h.1, position: {column: foil}}

measures:
  gap:         {measure: logit_difference, against: foil}
  quarter_gap: {measure: logit_difference, against: foil, split: quarter}

controls:
  does_the_task: {measure: gap, predict: intact > 2}

hypotheses:
  faithful:
    null: The circuit alone keeps at most three quarters of the intact model's gap.
    alternative: The circuit alone keeps more than three quarters of the intact model's gap.
    measure: gap
    predict: circuit > 0.75 * intact
  beats_random:
    null: The circuit's gap is at most two logits above the average gap of random circuits of eight heads.
    alternative: The circuit's gap is over two logits above the average gap of random circuits of eight heads.
    measure: gap
    predict: circuit > random_circuit
    margin: 2
  needed:
    null: Ablating the circuit costs at most one logit more than ablating eight other heads.
    alternative: Ablating the circuit costs over one logit more than ablating eight other heads.
    measure: gap
    predict: without_circuit < without_random
    margin: 1

show:
  gap: {measure: gap, terms: [circuit, random_circuit, without_circuit, without_random], share_of: intact}
  gap lost by patching one block at one token: {measure: quarter_gap, terms: [intact - patched]}
  gap lost by patching block 1 at a surname: {measure: gap, terms: [intact - at_surname, intact - at_foil]}
