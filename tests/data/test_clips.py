"""Listing clips, from folders and from tables as people save them."""

import pytest
from fixtures.sound import RAW, saved

import onnxq
from onnxq.data.clips import has_clips, list_clips
from onnxq.data.draw import Draw
from onnxq.data.features import Features
from onnxq.io.remote.urls import located

CLEAN = [("a.wav", "Yes, I do."), ("b c.FLAC", "no")]


@pytest.fixture
def table(tmp_path):
    for name, _ in CLEAN:
        saved(tmp_path / name)

    def write(text, name="t.csv"):
        (tmp_path / name).write_text(text, newline="")
        return tmp_path / name

    return write


def listed(source, *draw):
    return [(clip.name, clip.text) for clip in list_clips(source, *draw)]


def test_a_folder_is_walked_in_order_past_other_files(tmp_path):
    names = ["b.WAV", "z.mp3", "a/x.flac", "a/deep/y.ogg"]
    for name in [*names, ".hidden.wav", "__MACOSX/b.wav", "a/.cache/c.wav"]:
        saved(tmp_path / name)
    (tmp_path / "README.txt").write_text("Recorded in May.")
    assert listed(tmp_path) == [(name, None) for name in names]
    assert listed(tmp_path / "b.WAV") == [("b.WAV", None)]
    assert has_clips(tmp_path) and has_clips(tmp_path / "b.WAV")


def test_a_draw_takes_each_clip_once_from_across_the_folder(tmp_path):
    for number in range(40):
        (tmp_path / f"{number:02}.wav").touch()
    drawn = listed(tmp_path, Draw())
    assert sorted(drawn) == listed(tmp_path)
    assert {name[0] for name, _ in drawn[:8]} == set("0123")


@pytest.mark.parametrize(
    "text",
    [
        'file,text\na.wav,"Yes, I do."\nb c.FLAC,no\n',
        '\ufeff"File Name";"Transcription"\r\na.wav;Yes, I do.\r\n;\r\nb c.FLAC;no',
        "id\tsentence\tpath\n7\tYes, I do.\ta.wav\n9\tno\tb c.FLAC\n",
        'Test set\nPath,D:/clips\n\naudio,transcript\na.wav, "Yes, I do."\nb c.FLAC,no\n',
        '"file","text"\n"1","a.wav","Yes, I do."\n"2","b c.FLAC","no"\n',
        'a.wav,"Yes, I do."\nb c.FLAC,no\n',
        "a.wav|Yes, I do.\nb c.FLAC|no\n",
        '"Yes, I do.",a.wav\nno,b c.FLAC\n',
    ],
)
@pytest.mark.parametrize("name", ["t.csv", "t.TXT"])
def test_forms_of_a_table(table, text, name, caplog):
    assert listed(table(text, name)) == CLEAN
    assert has_clips(table(text, name)) and not caplog.text


@pytest.mark.parametrize("text", ["file\na.wav\nb c.FLAC\n", "a.wav\nb c.FLAC\n"])
def test_a_list_has_no_transcripts(table, text):
    assert listed(table(text)) == [(name, None) for name, _ in CLEAN]


def test_missing_texts_are_pointed_out(table, caplog):
    assert listed(table("file,words\na.wav,yes\n")) == [("a.wav", None)]
    assert "no transcripts" in caplog.text
    assert listed(table("file,text\na.wav,yes\nb c.FLAC,\n"))[1] == ("b c.FLAC", "")
    assert "line 3: the text is blank" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,text\na.wav,yes\n\naa.wav,no\n", "line 4: there is no clip 'aa.wav'.*a.wav"),
        ("file,text\n,yes\n", "line 2: the file is blank"),
        ("file,text\n", "a header but no samples"),
        ("Some prose.\n", "lists no clips"),
        ("", "is empty"),
    ],
)
def test_a_bad_table_is_refused_before_any_clip_is_read(table, text, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        list_clips(table(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,text\na.wav,Yes, I do.\n", "line 2: 'I do.' is in a column with no header"),
        ("a.wav,7,yes\n", "any of 2 columns could be the text"),
    ],
)
def test_doubtful_transcripts_leave_the_clips_readable(table, text, message):
    [(name, transcript)] = listed(table(text))
    assert name == "a.wav" and message in transcript.message


def test_other_data_has_no_clips(tmp_path):
    (tmp_path / "x.npz").write_bytes(b"PK")
    (tmp_path / "t.csv").write_text("file,label\ncat.jpg,1\n")
    (tmp_path / "t.txt").write_text("It was on song.mp3\n" + "and more prose\n" * 9)
    refusals = {"": "has no clips", "x.npz": "holds no sound", "gone.csv": "does not exist"}
    for name in (*refusals, "t.csv", "t.txt"):
        assert not has_clips(tmp_path / name)
    for name, message in refusals.items():
        with pytest.raises(onnxq.OnnxqError, match=message):
            list_clips(tmp_path / name)


def test_a_remote_clip_is_fetched_when_it_is_decoded(http, tmp_path):
    http.put("set/a.wav", saved(tmp_path / "a.wav"))
    url = located(http.put("set/t.csv", "file,text\na.wav,yes\nb.wav,no\n"))
    there, gone = list_clips(url)
    assert has_clips(url) and "/set/a.wav" not in http.requests
    assert Features.of(RAW, "").of_clip(there).shape == (16000,)
    with pytest.raises(onnxq.OnnxqError, match=r"set/b\.wav"):
        Features.of(RAW, "").of_clip(gone)


def test_a_folder_in_a_store_lists_as_on_the_disk(s3, tmp_path):
    for name in ("b.wav", "a/x.flac", ".c.wav"):
        saved(tmp_path / name)
    assert listed(located(s3.put("clips", tmp_path))) == listed(tmp_path)
