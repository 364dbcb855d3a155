"""From a sound file to what a speech model is fed."""

import math
import sys

import numpy as np
import pytest
from fixtures.sound import RATE, RAW, WHISPER, chord, saved
from scipy import signal

import onnxq
from onnxq.data.clips import Clip
from onnxq.data.features import Features


def features(file, settings=WHISPER, **changes):
    return Features.of(settings | changes, "p.json").of_clip(Clip(file.name, file, None))


def noise(seed):
    rng = np.random.default_rng(seed)
    sound = rng.standard_normal(rng.integers(2000, 2 * RATE)) * 10 ** rng.uniform(-4, -1)
    return signal.lfilter([1], [1, rng.uniform(-0.9, 0.9)], sound).astype(np.float32)


def reference_log_mel(sound, mels, window, hop):
    """By SciPy's transform, and Slaney's filters from their definition, one weight at a time."""

    def hertz(mel):
        return 200 / 3 * mel if mel < 15 else 1000 * 6.4 ** ((mel - 15) / 27)

    top = 15 + 27 * math.log(8, 6.4)
    filters = np.zeros((mels, window // 2 + 1))
    for band, column in np.ndindex(filters.shape):
        low, middle, high = (hertz(top * (band + step) / (mels + 1)) for step in range(3))
        pitch = column * RATE / window
        height = min((pitch - low) / (middle - low), (high - pitch) / (high - middle))
        filters[band, column] = max(height, 0) * 2 / (high - low)
    whole = np.pad(sound.astype(np.float64), (0, 2 * RATE - len(sound)))
    *_, spectrum = signal.stft(
        whole, nperseg=window, noverlap=window - hop, boundary="even", padded=False
    )
    logs = np.log10((filters @ abs(spectrum[:, :-1] * window / 2) ** 2).clip(1e-10))
    return (logs.clip(logs.max() - 8) + 4) / 4


@pytest.mark.parametrize("seed", range(8))
def test_log_mel_matches_a_reference(tmp_path, seed):
    mels, (window, hop) = (80, 128)[seed % 2], ((400, 160), (512, 130))[seed // 2 % 2]
    file = saved(tmp_path / "a.wav", noise(seed), subtype="FLOAT")
    found = features(file, feature_size=mels, n_fft=window, hop_length=hop)
    assert (found.dtype, found.shape) == (np.float32, (mels, 2 * RATE // hop))
    np.testing.assert_allclose(found, reference_log_mel(noise(seed), mels, window, hop), atol=1e-5)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("WhisperFeatureExtractor", {}),
        ("WhisperFeatureExtractor", {"feature_size": 128}),
        ("Wav2Vec2FeatureExtractor", {}),
        ("Wav2Vec2FeatureExtractor", {"do_normalize": False}),
    ],
)
def test_features_match_transformers(tmp_path, kind, options):
    extractor = getattr(pytest.importorskip("transformers"), kind)(**options)
    for sound in (noise(0), chord().astype(np.float32), np.zeros(RATE, np.float32)):
        expected = extractor(sound, sampling_rate=RATE)[extractor.model_input_names[0]][0]
        found = features(saved(tmp_path / "a.wav", sound, subtype="FLOAT"), extractor.to_dict())
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (22050, 2), (44100, 6), (96000, 1)])
def test_any_rate_and_channel_count_give_the_same(tmp_path, rate, channels):
    gains = np.linspace(0.5, 1.5, channels) if channels > 1 else [1]
    plain = saved(tmp_path / "a.wav", subtype="FLOAT")
    other = saved(tmp_path / "b.wav", np.outer(chord(rate=rate), gains), rate, subtype="FLOAT")
    for settings in (WHISPER, RAW):
        np.testing.assert_allclose(features(other, settings), features(plain, settings), atol=2e-3)


@pytest.mark.parametrize("suffix", ["wav", "WAV", "flac", "ogg", "mp3", "aiff"])
def test_each_format_is_read_whole_and_refused_when_cut(tmp_path, suffix):
    hiss = np.random.default_rng(0).normal(0, 0.003, 5 * RATE)
    file = saved(tmp_path / f"a.{suffix}", chord(5) + hiss)
    assert np.std(features(file, RAW) - chord(5)) < 0.01
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    with pytest.raises(onnxq.OnnxqError, match=rf"a\.{suffix} is damaged"):
        features(file, RAW)


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000, 0, 2048])
def test_a_wav_that_was_written_to_a_pipe_is_whole(tmp_path, size):
    content = saved(file := tmp_path / "a.wav").read_bytes()
    file.write_bytes(content[:40] + size.to_bytes(4, "little") + content[44:])
    assert features(file, RAW).shape == (RATE,)


def with_length(content, factor):
    """Scale the length in the header of a FLAC or an MP3. For 0, take an MP3's header away."""
    at = 22 if content.startswith(b"fLaC") else content.index(b"Xing") + 8
    if at != 22 and not factor:
        return content[content.index(content[:2], at) :]
    length = int(factor * int.from_bytes(content[at : at + 4]))
    return content[:at] + length.to_bytes(4) + content[at + 4 :]


def loud_then_quiet(seconds, rate=RATE):
    """The first frames of its MP3 are large, so a length that is guessed from them is short."""
    sound = chord(seconds, rate)
    sound[:rate] += np.random.default_rng(0).normal(0, 0.2, rate)
    return sound


@pytest.mark.parametrize("factor", [0, 0.3, 1000])
@pytest.mark.parametrize(("suffix", "rate"), [("flac", RATE), ("mp3", RATE), ("mp3", 44100)])
def test_a_clip_is_read_whole_whatever_length_its_header_has(tmp_path, capfd, suffix, rate, factor):
    file = saved(tmp_path / f"a.{suffix}", loud_then_quiet(10, rate), rate)
    clean = features(file, RAW)
    file.write_bytes(b"ID3\4\0\0\0\0\1\0" + bytes(128) + with_length(file.read_bytes(), factor))
    found = features(file, RAW)
    # An MP3 with no header keeps the silence that its encoder added.
    assert len(clean) == 10 * RATE <= len(found) <= 10.1 * RATE
    assert np.square(found).sum() == pytest.approx(np.square(clean).sum(), rel=0.001)
    assert not capfd.readouterr().err
    with pytest.raises(onnxq.OnnxqError, match="over the limit of 2 s"):
        features(file)


@pytest.mark.parametrize("suffix", ["mp3", "ogg"])
def test_joined_files_are_read_whole(tmp_path, suffix):
    file = saved(tmp_path / f"a.{suffix}")
    file.write_bytes(file.read_bytes() * 3)
    assert len(features(file, RAW)) / RATE == pytest.approx(3, abs=0.3)
    with pytest.raises(onnxq.OnnxqError, match="over the limit of 2 s"):
        features(file)


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3"])
@pytest.mark.parametrize("tag", [b"TAG" + bytes(125), b"LIST\4\0\0\0INFO", bytes(16)])
def test_a_tag_at_the_end_is_no_sound(tmp_path, suffix, tag):
    clean = features(file := saved(tmp_path / f"a.{suffix}"), RAW)
    file.write_bytes(file.read_bytes() + tag)
    np.testing.assert_array_equal(features(file, RAW), clean)


def test_a_long_clip_of_unknown_length_is_refused_before_its_end(tmp_path):
    file = saved(tmp_path / "a.flac", loud_then_quiet(10))
    file.write_bytes(with_length(file.read_bytes(), 0)[:-999])  # Decoding the end would fail.
    with pytest.raises(onnxq.OnnxqError, match=r"a\.flac is over the limit of 2 s"):
        features(file)


def test_a_waveform_is_normalized_if_the_settings_say_so(tmp_path):
    first_wav2vec2 = {"feature_size": 1, "sampling_rate": RATE, "do_normalize": True}
    found = features(saved(tmp_path / "a.wav", chord() + 0.1), first_wav2vec2)
    assert found.dtype == np.float32
    assert (found.mean(), found.std()) == pytest.approx((0, 1), abs=1e-4)


def test_lengths_have_limits(tmp_path):
    assert features(saved(tmp_path / "a.wav", chord(2, 44100), 44100)).shape == (80, 200)
    for seconds, settings, message in (
        (2.5, WHISPER, "is 2.50 s long, over the limit of 2 s"),
        (61, RAW, "is 61.00 s long, over the limit of 60 s"),
        (0.02, RAW, "is 0.020 s long, under the limit of 0.1 s"),
    ):
        with pytest.raises(onnxq.OnnxqError, match=f"a.wav {message}"):
            features(saved(tmp_path / "a.wav", chord(seconds)), settings)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.wav", lambda file: file.write_text("<html>Not found</html>"), "is none of WAV"),
        ("a.wav", lambda file: file.touch(), "is damaged"),
        ("a.m4a", lambda file: file.write_bytes(b"\0\0\0 ftypM4A " + bytes(99)), "is none of WAV"),
        ("a.raw", lambda file: file.write_bytes(bytes(999)), "is none of WAV"),
        ("a.wav", lambda file: saved(file, np.zeros(0)), "holds no sound"),
        ("a.wav", lambda file: saved(file, chord() * np.nan, subtype="FLOAT"), "holds NaN"),
        ("a.wav", lambda file: None, "No such file"),
    ],
)
def test_a_damaged_clip_is_named(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(onnxq.OnnxqError, match=f"{name}.*{message}"):
        features(tmp_path / name)


@pytest.mark.parametrize("settings", [WHISPER, RAW])
def test_a_missing_or_bad_setting_is_named(settings):
    for key in settings:
        with pytest.raises(onnxq.OnnxqError, match=f"p.json lacks {key}"):
            Features.of({k: x for k, x in settings.items() if k != key}, "p.json")
        for value in (None, "SeamlessM4TFeatureExtractor", -1, 2.5, 10**12, math.nan, [1]):
            with pytest.raises(onnxq.OnnxqError, match=f"p.json gives {key} as"):
                Features.of(settings | {key: value}, "p.json")


@pytest.mark.parametrize("library", ["soundfile", "soxr"])
def test_a_missing_library_names_the_extra(tmp_path, monkeypatch, library):
    file = saved(tmp_path / "a.wav", rate=8000)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(onnxq.OnnxqError, match=rf"{library}.*onnxq\[speech\]"):
        features(file)
