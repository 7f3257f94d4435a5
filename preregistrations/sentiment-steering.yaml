# Activation steering (Turner et al., 2023; Rimsky et al., 2024) and directional ablation (Arditi et al., 2024) on
# distilgpt2. It needs the transformers extra, and downloads the model (350 MB).
#
# sentiment-steering/prepare.py wrote the prompts and the vector, and sentiment-steering/pilot.yaml chose the block and
# the scale. The vector, the pilot and this test use three separate sets of topics.
format: 1
title: Does one direction carry the sentiment of a review in distilgpt2?
about: >
  Each prompt praises a topic or complains about it, and ends in one of three phrases such as "Overall, the soup was".
  Sentiment is the logit of " great" minus that of " terrible". The vector is the mean difference between praise and
  complaint in the output of block 4, over 16 other topics. The reviews are made up, so the verdicts are about short
  reviews like these, with these three endings and these two words.
known: >
  On 12 pilot topics, praise scored 2.07 above complaint. Twice the vector raised a complaint by 3.67, and projecting it
  out left a gap of 0.16. Random directions had not been tried, and none of the 40 test topics had been run.

data:
  name: made-up reviews
  path: sentiment-steering/test.jsonl
  text: complaint
  label: positive
  cluster: topic          # a topic's three prompts differ only in their endings
  test_share: 1

models:
  distilgpt2: {architecture: "hf:distilbert/distilgpt2", pretrained: true}

conditions:
  complaint: {}
  praise:    {text: praise}

  steered:        {add: "sentiment-steering/vectors.safetensors#block4", layers: transformer.h.4, position: last, scale: 2}
  random_steered: {like: steered}

  removed:               {ablate: direction, direction: "sentiment-steering/vectors.safetensors#block4", layers: transformer.h.4}
  random_removed:        {like: removed}
  praise_removed:        [praise, removed]
  praise_random_removed: {like: praise_removed}

  dose:
    add: "sentiment-steering/vectors.safetensors#block4"
    layers: transformer.h.4
    position: last
    sweep: {scale: [-2, -1, 0, 1, 2, 4]}
  random_dose: {like: dose}

measures:
  sentiment: {measure: logit_difference, against: negative}

controls:
  reads_sentiment: {measure: sentiment, predict: praise > complaint + 0.5}

hypotheses:
  steering_works:
    null: Adding the vector raises the sentiment after a complaint by at most one logit.
    alternative: Adding the vector raises the sentiment after a complaint by more than one logit.
    measure: sentiment
    predict: steered > complaint
    margin: 1
  steering_beats_random:
    null: The vector raises the sentiment by at most one logit more than random vectors of the same norm do.
    alternative: The vector raises the sentiment by over one logit more than random vectors of the same norm do.
    measure: sentiment
    predict: steered > random_steered
    margin: 1
  removal_narrows_gap:
    null: Projecting the direction out narrows the gap between praise and complaint by at most half a logit more than projecting out a random one.
    alternative: Projecting the direction out narrows the gap between praise and complaint by over half a logit more than projecting out a random one.
    measure: sentiment
    predict: praise_removed - removed < praise_random_removed - random_removed
    margin: 0.5
  removal_closes_gap:
    null: Without the direction, praise and complaint still differ by at least half a logit.
    alternative: Without the direction, praise and complaint differ by less than half a logit.
    measure: sentiment
    predict: praise_removed ~ removed
    margin: 0.5

show:
  sentiment by scale: {measure: sentiment, terms: [dose, random_dose]}
  gap between praise and complaint:
    measure: sentiment
    terms: [praise - complaint, praise_random_removed - random_removed, praise_removed - removed]
