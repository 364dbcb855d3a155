from onnxq.cli import console


def test_long_work_tells_the_time_left_without_a_terminal(monkeypatch, capsys):
    assert [*console._progress_bar(range(3), "Rounding", 3)] == [0, 1, 2]
    assert not capsys.readouterr().err
    monkeypatch.setattr(console, "_LINE_EVERY_S", -1)
    list(console._progress_bar(range(3), "Rounding", 3))
    lines = capsys.readouterr().err.splitlines()
    assert [line.partition(",")[0] for line in lines] == [f"Rounding: {n}/3" for n in (1, 2, 3)]
    assert all(line.endswith(" left") for line in lines)
