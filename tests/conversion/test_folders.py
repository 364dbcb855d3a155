import json
import shutil

import onnx
import onnxruntime as ort
import pytest
from fixtures import generative as tiny

import onnxq
from onnxq.passes.core.precisions import PRECISIONS


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Models and data that no test changes."""
    root = tmp_path_factory.mktemp("generative")
    tiny.save_language_model(root / "lm", external=True)
    tiny.save_encoder_decoder(root / "speech", graphs_in="onnx")
    tiny.save_text(root / "text.txt")
    tiny.save_clips(root / "clips", 40)
    return root


def contents(folder):
    return {x.relative_to(folder).as_posix(): x.read_bytes() for x in folder.rglob("[!.]*.*")}


def kernels(file, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    ort.InferenceSession(file, options)
    return onnx.load(options.optimized_model_filepath, load_external_data=False).graph.node


@pytest.mark.parametrize("precision", [x for x in PRECISIONS if "fp4" not in x])
def test_every_file_keeps_its_name_and_the_tied_table_is_stored_once(made, tmp_path, precision):
    result = onnxq.convert(made / "lm", precision=precision, data=made / "text.txt")
    result.save(tmp_path / "out")
    before, after = contents(made / "lm"), contents(tmp_path / "out")
    assert after.keys() == before.keys()
    assert after["tokenizer.json"] == before["tokenizer.json"]
    assert result.size_bytes == sum(x.stat().st_size for x in (tmp_path / "out").iterdir())
    weights = onnx.load(tmp_path / "out/model.onnx").graph.initializer
    assert [sorted(x.dims) for x in weights].count([tiny.WIDTH, tiny.WORDS]) == 1
    evidence = result.evidence
    assert (evidence.task, evidence.verified_on) == ("language-model", "held-out")
    assert [output["name"] for output in evidence.outputs] == ["logits"]
    assert evidence.kl < (0.3 if precision == "int4_weight" else 0.1)


@pytest.mark.usefixtures("no_promotion")
def test_a_decoders_int4_runs_on_the_packed_kernel_with_no_zero_points(made, tmp_path):
    onnxq.convert(made / "lm", precision="int4_weight", data=made / "text.txt").save(tmp_path / "o")
    products = [x for x in kernels(tmp_path / "o/model.onnx", tmp_path) if "MatMul" in x.op_type]
    assert {(x.op_type, len([*filter(None, x.input)])) for x in products} == {("MatMulNBits", 3)}
    # Query, key and value share one, and are still compared one by one.
    layers = onnxq.compare(made / "lm", tmp_path / "o", data=made / "text.txt", samples=2).layers
    assert (len(products), len(layers)) == (7, 11)
    assert all(15 < x.isolated.sqnr_db < 35 and x.precision == "int4_weight" for x in layers)
    assert [x.name for x in onnxq.inspect(tmp_path / "o").layers if x.op == "MatMul"] == [
        x.name for x in layers
    ]


def test_the_most_sensitive_layer_takes_8_bits_and_a_replay_gives_the_same_bytes(tmp_path):
    def edit(weights):
        for name in weights.keys() - {"table", "gain", "wv0", "wq0", "wk0"}:
            weights[name] /= 20

    folder, text = tiny.save_language_model(tmp_path / "m", edit=edit), tmp_path / "t.txt"
    plan = tmp_path / "plan.json"
    options = {"data": tiny.save_text(text), "samples": 24}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("onnxq.conversion.budgeting.bits._MOST_PROMOTED_IN_DECODER", 0.04)
        result = onnxq.convert(folder, precision="int4_weight", save_plan=plan, **options)
    [raised] = [x for x in result.plan.layers.values() if x.precision == "int8_weight"]
    assert raised.alias in ("MatMul_0", "MatMul_1", "MatMul_2") and "sensitive" in raised.reason
    assert onnxq.convert(folder, plan=plan, **options).model == result.model


def test_a_layer_with_loud_tokens_rounds_only_its_weight(tmp_path):
    def edit(weights):
        weights["table"][tiny.START] *= 1000

    folder, text = tiny.save_language_model(tmp_path / "m", edit=edit), tmp_path / "t.txt"
    result = onnxq.convert(folder, precision="int8", data=tiny.save_text(text))
    result.save(tmp_path / "o", force=True)
    spared = [x for x in result.plan.layers.values() if "loud tokens" in x.reason]
    packed = [x for x in kernels(tmp_path / "o/model.onnx", tmp_path) if x.op_type == "MatMulNBits"]
    assert len(packed) >= len(spared) > 0
    forced = onnxq.convert(folder, precision="int8", data=text, activations="dynamic")
    assert forced.evidence.kl > 2 * result.evidence.kl


def test_a_plan_made_with_data_is_not_replayed_on_self_written_text(made, tmp_path):
    options = {"data": made / "text.txt", "save_plan": tmp_path / "plan.json"}
    onnxq.convert(made / "lm", precision="int8_weight", **options)
    with pytest.raises(onnxq.OnnxqError, match="Pass the same --data"):
        onnxq.convert(made / "lm", plan=tmp_path / "plan.json")


def test_a_report_inside_the_output_is_refused_before_the_work(made, tmp_path, onnxq_cli):
    flags = "-o", "out", "--precision", "fp16", "--html", "out/r.html"
    assert "Write that outside it" in onnxq_cli("convert", made / "lm", *flags, status=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_snapshot_of_links_converts_to_real_files(made, tmp_path):
    for name in ("blobs", "snapshot"):
        (tmp_path / name).mkdir()
    for number, file in enumerate((made / "lm").iterdir()):
        shutil.copy(file, tmp_path / f"blobs/{number}")
        (tmp_path / "snapshot" / file.name).symlink_to(f"../blobs/{number}")
    for source, output in ((made / "lm", "plain"), (tmp_path / "snapshot", "linked")):
        onnxq.convert(source, precision="fp16", data=made / "text.txt").save(tmp_path / output)
    assert contents(tmp_path / "linked") == contents(tmp_path / "plain")


def test_genais_feature_settings_give_the_same_figures(made, tmp_path):
    (shutil.copytree(made / "speech", tmp_path / "m") / "preprocessor_config.json").unlink()
    sizes = {"chunk_size": 2, "hop_length": 160, "n_fft": 400, "n_mel": 80}
    steps = {"feature_extraction": {"sequence": [{"operation": {"attrs": sizes}}]}}
    (tmp_path / "m/audio_processor_config.json").write_text(json.dumps(steps))
    options = {"precision": "int8_weight", "data": made / "clips", "samples": 2}
    own, genai = (onnxq.convert(x, **options).evidence for x in (made / "speech", tmp_path / "m"))
    assert genai.sqnr_db == own.sqnr_db


@pytest.mark.parametrize("command", [onnxq.eval, onnxq.compare])
def test_folders_with_different_tokenizers_are_refused(made, tmp_path, command):
    file = shutil.copytree(made / "lm", tmp_path / "m") / "tokenizer.json"
    file.write_text(file.read_text().replace('"w7"', '"seven"'))
    with pytest.raises(onnxq.OnnxqError, match="different tokenizers"):
        command(made / "lm", tmp_path / "m", data=made / "text.txt")


def test_with_no_data_a_decoder_calibrates_on_its_own_text(made, tmp_path):
    plan = tmp_path / "plan.json"
    result = onnxq.convert(made / "lm", precision="int4_weight", max_length=32, save_plan=plan)
    assert onnxq.convert(made / "lm", plan=plan).model == result.model
    assert "gptq" in result.plan.steps
    assert [*result.plan.layers.values()][-1].precision == "int8_weight"
    assert (result.evidence.verdict, result.evidence.verified_on) == ("unknown", "synthetic")


def test_with_no_data_a_single_files_output_layer_takes_8_bits(made):
    layers = onnxq.convert(made / "lm/model.onnx", precision="int4_weight").plan.layers.values()
    assert [x.precision for x in layers] == ["int4_weight"] * 10 + ["int8_weight"]


def test_a_single_file_with_a_cache_takes_text(made):
    result = onnxq.convert(made / "lm/model.onnx", precision="int8", data=made / "text.txt")
    assert result.evidence.task == "language-model" and result.evidence.kl < 0.04


def test_a_budget_is_met_on_the_top_tokens(made):
    options = {"precision": "int4_weight", "data": made / "text.txt"}
    result = onnxq.convert(made / "lm", min_agreement=90, **options)
    plain = onnxq.convert(made / "lm", **options)
    assert result.evidence.agreement >= 90 > plain.evidence.agreement


def test_a_speech_folder_from_the_command_line(made, tmp_path, onnxq_cli):
    shutil.copytree(made / "speech", tmp_path / "speech")
    data = "--data", made / "clips"
    done = onnxq_cli(
        "convert", "speech", "--precision", "int8", *data, "--json", "--html", "r.html"
    )
    result, out = json.loads(done.stdout), tmp_path / "speech.int8"
    assert contents(out).keys() == contents(made / "speech").keys()
    assert (result["task"], result["samples"]) == ("speech-to-text", 10)
    assert result["size_bytes"] == sum(x.stat().st_size for x in out.rglob("*.*"))
    graphs = result["graphs"].values()
    assert sum(x["size_bytes"] for x in graphs) < 0.4 * sum(
        x["original_size_bytes"] for x in graphs
    )
    assert {x["alias"].partition(":")[0] for x in result["layers"]} == {
        "encoder_model",
        "decoder_model_merged",
    }
    assert "static range" in result["layers"][0]["reason"]
    assert {x.name for x in tmp_path.glob("*.html")} == {"r.html", "r.encoder_model.html"}

    compared = json.loads(onnxq_cli("compare", "speech", out, *data, "--json").stdout)
    assert [x["alias"] for x in compared["layers"]] == [x["alias"] for x in result["layers"]]
    assert all(x["isolated"]["sqnr_db"] > 20 for x in compared["layers"])
    facts = json.loads(onnxq_cli("inspect", out, "--json").stdout)
    assert facts["size_bytes"] == result["size_bytes"]


def test_changed_words_are_shown_as_text_and_fail_a_gate(made, tmp_path, onnxq_cli):
    shutil.copytree(made / "speech", tmp_path / "deaf")
    encoder = onnx.load(file := tmp_path / "deaf/onnx/encoder_model.onnx")
    encoder.graph.node[-2].op_type, encoder.graph.node[-2].input[:] = "Neg", ["x"]
    onnx.save(encoder, file)
    tiny.save_clips(tmp_path / "clips", 10).joinpath("00.wav").rename(tmp_path / "clips/<b>.wav")
    flags = "--data", "clips", "--min-agreement", 90, "--html", "r.html"
    done = onnxq_cli("compare", made / "speech", "deaf", *flags, status=1)
    assert "broken" in done.stdout and done.stdout.count("  converted: 'w") == 3
    page = (tmp_path / "r.html").read_text()
    assert "The samples that changed most" in page and "<b>.wav" not in page


def test_eval_gives_the_word_error_rate(made, tmp_path):
    shutil.copytree(made / "clips", tmp_path / "clips")
    (table := tmp_path / "t.csv").write_text("file,text\nclips/00.wav,nothing like it\n")
    [model] = onnxq.eval(made / "speech", data=table).models
    assert model.task == "speech-to-text" and model.wer >= 100


@pytest.mark.parametrize("has_data", [True, False])
@pytest.mark.parametrize("takes_sound", [True, False])
def test_separate_decoders_convert_and_replay(made, tmp_path, takes_sound, has_data):
    folder = tiny.save_encoder_decoder(tmp_path / "m", takes_sound=takes_sound, is_merged=False)
    data = made / ("clips" if takes_sound else "text.txt") if has_data else None
    plan = tmp_path / "plan.json"
    result = onnxq.convert(folder, precision="int8_weight", data=data, samples=8, save_plan=plan)
    assert len(result.to_dict()["graphs"]) == 3
    assert result.evidence.sqnr_db > 20 if has_data else result.evidence.verdict == "unknown"
    result.save(tmp_path / "first")
    onnxq.convert(folder, plan=plan, data=data).save(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "first")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"skip": "encoder_model:MatMul_0"}, {"encoder_model:MatMul_0"}),
        ({"skip": "MatMul_0"}, {"encoder_model:MatMul_0", "decoder_model_merged:MatMul_0"}),
        ({"skip_op": "Conv"}, {"encoder_model:Conv_0"}),
        ({"only": "decoder_model_merged:*"}, {"encoder_model:Conv_0", "encoder_model:MatMul_0"}),
    ],
)
def test_layers_are_named_in_one_graph_or_in_all(made, options, expected):
    result = onnxq.convert(made / "speech", precision="int8_weight", **options)
    assert {x["alias"] for x in result.to_dict()["layers"] if x["precision"] == "fp32"} == expected
    assert [*result.plans] == ["encoder_model:", "decoder_model_merged:"]


def test_an_encoder_of_pictures_is_not_taken_for_one_of_sound(tmp_path):
    folder = tiny.save_encoder_decoder(tmp_path / "m")
    (folder / "preprocessor_config.json").write_text('{"image_processor_type": "ViT", "size": 8}')
    with pytest.raises(onnxq.OnnxqError, match=r"neither text nor sound\. Convert each graph"):
        onnxq.convert(folder, precision="int8_weight")


@pytest.mark.parametrize(
    ("model", "file"),
    [
        ("lm", "tokenizer.json"),
        ("lm", "config.json"),
        ("lm", "model.onnx"),
        ("lm", "model.onnx_data"),
        ("speech", "onnx/encoder_model.onnx"),
        ("speech", "onnx/decoder_model_merged.onnx"),
        ("speech", "preprocessor_config.json"),
    ],
)
def test_a_missing_file_is_named(made, tmp_path, model, file):
    (shutil.copytree(made / model, tmp_path / "m") / file).unlink()
    data = made / ("clips" if model == "speech" else "text.txt")
    with pytest.raises(onnxq.OnnxqError, match=file):
        onnxq.convert(tmp_path / "m", precision="int8", data=data)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("lm", {"data": "clips"}, "holds clips"),
        ("speech", {"data": "text.txt"}, "lists no clips"),
        ("lm", {"data": "absent.txt"}, "does not exist"),
        ("lm", {"data": "absent"}, "does not exist"),
        ("lm", {"data": "speech"}, "reads text"),
        ("lm", {"shape": "input_ids=1,8"}, "Leave out --shape"),
        ("lm", {"outputs": "last"}, "once it is cut"),
        ("speech", {"max_length": 99}, "takes 12 tokens"),
        ("speech", {"skip": "MatMul_99"}, "no graph"),
    ],
)
def test_what_does_not_fit_is_refused(made, monkeypatch, model, options, message):
    monkeypatch.chdir(made)
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.convert(model, precision="int8_weight", **options)


def test_a_missing_setting_is_named_with_its_file(made, tmp_path):
    (shutil.copytree(made / "speech", tmp_path / "m") / "config.json").write_text("{}")
    with pytest.raises(onnxq.OnnxqError, match=r"config\.json lacks decoder_start_token_id"):
        onnxq.convert(tmp_path / "m", precision="int8", data=made / "clips")


def test_a_failed_save_leaves_the_earlier_folder_whole(made, tmp_path, monkeypatch):
    onnxq.convert(made / "speech", precision="fp16").save(out := tmp_path / "out")
    earlier, result = contents(out), onnxq.convert(made / "speech", precision="int8_weight")

    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("onnxq.conversion.result.write_model", interrupted)
    with pytest.raises(KeyboardInterrupt):
        result.save(out)
    assert contents(out) == earlier and [*tmp_path.iterdir()] == [out]
    with pytest.raises(onnxq.OnnxqError, match="inputs are never changed"):
        result.save(made / "speech")


@pytest.mark.usefixtures("warm_start")
def test_a_batch_converts_and_evaluates_a_folder_once(made, tmp_path):
    shutil.copytree(made / "lm", tmp_path / "lm-0.1B")
    tiny.save_text(tmp_path / "a.txt")
    tiny.save_text(tmp_path / "b.txt", seed=1)
    (jobs := tmp_path / "jobs.toml").write_text(
        '[[job]]\nmodel = "lm-0.1B"\nprecision = "int8"\ndata = "a.txt"\neval_data = "b.txt"\n'
    )
    [job] = onnxq.batch(jobs).jobs
    assert (job.status, job.output) == ("done", str(tmp_path / "lm-0.1B.int8")), job.error
    assert job.perplexity == pytest.approx(job.original_perplexity, rel=0.05)
    assert onnxq.batch(jobs).jobs[0].status == "cached"
    (tmp_path / "lm-0.1B.int8/tokenizer.json").unlink()
    assert onnxq.batch(jobs).jobs[0].status == "done"
