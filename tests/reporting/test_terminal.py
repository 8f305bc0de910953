from lit_hallu.reporting.results import Results


def test_the_printed_example_sends_no_commands_to_the_terminal(tmp_path):
    span = {"text": "a \x9b2Jdog", "before": 0.5, "after": 0.1}
    example = {"image": "\x1b]0;x\x07\udcff.jpg", "before": "A \x1b[31mdog", "after": "A \u202ecat", "spans": [span]}
    printed = str(Results(tmp_path, {}, {}, example=example, notes=["No answer: \x1b[2J.jpg"]))
    assert all(mark.isprintable() for mark in printed.replace("\n", ""))
    assert "A \ufffd[31mdog" in printed
