# The pilot of ../sentiment-steering.yaml, on 12 other topics. It chose that plan's block and scale by this rule: among
# the inner blocks, take the one whose projection narrows the gap between praise and complaint most, and then the
# smallest scale that raises a complaint by at least that whole gap.
format: 1
title: Choosing a block and a scale for steering distilgpt2's sentiment

data: {path: pilot.jsonl, text: complaint, label: positive, cluster: topic, test_share: 1}
models:
  distilgpt2: {architecture: "hf:distilbert/distilgpt2", pretrained: true}

conditions:
  complaint: {}
  praise: {text: praise}
  steered1: {add: "vectors.safetensors#block1", layers: transformer.h.1, position: last, sweep: {scale: [1, 2, 4, 8]}}
  steered2: {add: "vectors.safetensors#block2", layers: transformer.h.2, position: last, sweep: {scale: [1, 2, 4, 8]}}
  steered3: {add: "vectors.safetensors#block3", layers: transformer.h.3, position: last, sweep: {scale: [1, 2, 4, 8]}}
  steered4: {add: "vectors.safetensors#block4", layers: transformer.h.4, position: last, sweep: {scale: [1, 2, 4, 8]}}
  removed1: {ablate: direction, direction: "vectors.safetensors#block1", layers: transformer.h.1}
  removed2: {ablate: direction, direction: "vectors.safetensors#block2", layers: transformer.h.2}
  removed3: {ablate: direction, direction: "vectors.safetensors#block3", layers: transformer.h.3}
  removed4: {ablate: direction, direction: "vectors.safetensors#block4", layers: transformer.h.4}
  praise_removed1: [praise, removed1]
  praise_removed2: [praise, removed2]
  praise_removed3: [praise, removed3]
  praise_removed4: [praise, removed4]

measures:
  sentiment: {measure: logit_difference, against: negative}

hypotheses:
  reads_sentiment: {measure: sentiment, predict: praise > complaint}

show:
  gaps:
    measure: sentiment
    terms:
      - praise - complaint
      - praise_removed1 - removed1
      - praise_removed2 - removed2
      - praise_removed3 - removed3
      - praise_removed4 - removed4
  steering:
    measure: sentiment
    terms: [steered1 - complaint, steered2 - complaint, steered3 - complaint, steered4 - complaint]
