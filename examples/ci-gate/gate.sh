hypotest compare "out/{model}/samples_quiz_*.jsonl" \
  --example doc_id --examples 5000 --measure acc \
  --predict "new > old - 0.01" --require supported
