import hypotest


def test_the_new_checkpoint_loses_less_than_a_point():
    result = hypotest.compare(
        "out/{model}/samples_quiz_*.jsonl", example="doc_id", examples=5000, measure="acc", predict="new > old - 0.01"
    )
    assert result.is_supported, str(result)
