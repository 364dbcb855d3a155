"""Which calls are kept: a bounded, even sample with no repeats, and streams in long parts."""

import zlib

import numpy as np
import pytest

from onnxq.recording import logs
from onnxq.recording.injected import track
from onnxq.recording.injected.identity import Identity
from onnxq.recording.injected.track import MOST_FEEDS, MOST_STEPS, Track
from onnxq.recording.injected.values import Value


def value(number, size=8):
    content = number.to_bytes(size)
    return Value("uint8", [(size,)], content, zlib.crc32(content))


def run(folder, numbers, size=8, is_stream=False):
    """Act as one process. Return how many of its calls were looked at."""
    own, count = Track(str(folder), Identity("a"), "a.onnx"), 0
    for number in numbers:
        if turn := own.draw():
            states = {"next": value(number + 1, size).crc} if is_stream else {}
            own.keep(*turn, {"x": value(number, size)}, states)
            count += 1
    return count


def sample_in(folder):
    [files] = logs.logs_by_model(folder).values()
    return logs.sample_of(files)


def numbers_of(entries):
    return np.array([int.from_bytes(entry.content()) for entry in entries])


def logged_bytes(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


@pytest.fixture
def one_megabyte(monkeypatch):
    for module in (track, logs):
        monkeypatch.setattr(module, "MOST_BYTES", 10**6)
    monkeypatch.setattr(logs, "_MOST_LOGGED_BYTES", 2 * 10**6)


def test_a_long_run_is_sampled_evenly_whatever_its_period(tmp_path):
    assert run(tmp_path, range(50_000)) < 5000
    numbers = numbers_of(sample_in(tmp_path))
    assert len(numbers) == MOST_FEEDS
    assert np.diff(numbers).min() > 0 and np.diff(numbers).max() < 3 * 50_000 / MOST_FEEDS
    for period in (2, 3, 4, 10):
        assert np.bincount(numbers % period).min() > 0.7 * MOST_FEEDS / period


def test_large_feeds_are_bounded_by_bytes_while_the_program_runs(tmp_path, one_megabyte):
    run(tmp_path, range(3000), size=20_000)
    assert logged_bytes(tmp_path) < 1.5 * 10**6
    numbers = numbers_of(sample_in(tmp_path))
    assert len(numbers) == 50
    assert np.histogram(numbers, 5, (0, 3000))[0].min() >= 8


def test_many_processes_share_one_bound_by_their_calls(tmp_path, one_megabyte):
    run(tmp_path, range(300), size=10_000)
    for number in range(300, 600):
        run(tmp_path, [number], size=10_000)
    logs.prune(tmp_path)
    assert logged_bytes(tmp_path) < 2.3 * 10**6
    numbers = numbers_of(sample_in(tmp_path))
    assert len(numbers) == 100
    assert 35 < (numbers < 300).sum() < 65


def test_repeats_are_kept_once_and_are_not_all_looked_at(tmp_path):
    for _ in range(2):
        assert run(tmp_path, (number % 50 for number in range(160_000))) < 40_000
    assert sorted(numbers_of(sample_in(tmp_path))) == [*range(50)]


def test_a_long_stream_is_kept_in_long_parts_from_all_over(tmp_path):
    run(tmp_path, range(40_000), is_stream=True)
    calls = sample_in(tmp_path)
    assert logs.states_of(calls) == {"x": "next"}
    parts = [numbers_of(x) for x in logs.streams_of(calls, {"x": "next"})]
    assert all((np.diff(part) == 1).all() for part in parts)
    assert 0.9 * MOST_STEPS < len(calls) <= MOST_STEPS
    starts = [part[0] for part in parts if len(part) >= 128]
    assert np.histogram(starts, 4, (0, 40_000))[0].min() >= 3


def test_a_short_stream_is_kept_whole(tmp_path):
    run(tmp_path, range(1500), is_stream=True)
    [stream] = logs.streams_of(sample_in(tmp_path), {"x": "next"})
    assert numbers_of(stream).tolist() == [*range(1500)]


@pytest.mark.parametrize("lost", [1, 8, 20])
def test_an_entry_that_was_cut_short_is_left_out(lost, tmp_path):
    run(tmp_path, range(100))
    log = min(tmp_path.iterdir(), key=lambda file: -file.stat().st_size)
    log.write_bytes(log.read_bytes()[:-lost])
    assert len({*numbers_of(sample_in(tmp_path))} & {*range(100)}) == 99


def test_a_feed_over_the_bound_is_refused(tmp_path, one_megabyte):
    with pytest.raises(ValueError, match="over the limit"):
        run(tmp_path, [1], size=10**6 + 1)


def test_rare_feeds_among_repeats_are_kept(tmp_path):
    run(tmp_path, (0 if number % 50 else number for number in range(6000)))
    assert len(sample_in(tmp_path)) == 120
