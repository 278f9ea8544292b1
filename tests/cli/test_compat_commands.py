"""The flags, variables, config keys and JSON keys of release 65880b9 keep working.

`tests/stored_data/config.rs` has the spellings of the config's values.
"""

import json

import pytest
from compat import assert_as_released, shape

ENGINE = """
    --config=f --provider=cpu --placement=a=cpu --plugin=f --standard-ops --device=0 --dtype=fp32
    --half --quantize=none --attention=math --attn-impl=math --attn_impl=math --max-seq-len=9
    --memory-limit=1GiB --assume-gpu=t4 --slots=1 --threads=1 --look-ahead=1 --offline
"""
MODEL = f"-m=x --model=x --model-path=x --model_path=x --checkpoint-path=x {ENGINE}"
DECODING = """
    --temperature=0.5 --top-k=1 --top-p=0.5 --repetition-penalty=1.5 --max-new-tokens=1 --seed=1
"""
FLAGS = {
    "transcribe": f"""
        a.wav - -o=f --output=f -f=text --format=text -f=txt -f=json -f=jsonl -f=srt -f=vtt -l=es
        --language=es --translate --prompt=x --word-timestamps --no-vad --raw=s16le:16000
        {MODEL} {DECODING}""",
    "speak": f"""
        text -i=f --file=f --text-file=f -o=f --output=f --format=wav -f=wav -f=flac -f=mp3 -f=opus
        -f=ogg -f=oga -f=pcm -f=raw --sample-rate=8000 --voice=x --speaker=x --reference=f
        --ref-audio=f --ref_audio=f --prompt-audio=f --reference-text=x --prompt-text=x
        --prompt-tokens=f --speed=1.5 --raw-text --chunk-length=200 {MODEL} {DECODING}""",
    "serve": f"""
        -m=x --model=x --model-path=x --llama-checkpoint-path=x --listen=0 --api-key=x
        --cors-origin=* --max-streams=1 --max-queue=1 --log-format=text --log-format=json
        {ENGINE}""",
    "export": f"-o=f --out=f --runtime=cpu --runtime=cuda12 --runtime=cuda13 {MODEL}",
    "build": MODEL,
    "plan": f"--task=transcribe --task=speak --json {MODEL}",
    "doctor": f"--check --json {MODEL}",
    "bench": f"""
        a.wav --task=transcribe --task=speak --load-all --no-vad --text=x --reference=f --tokens=1
        --streams=1 --runs=1 --url=http://127.0.0.1:1 --json {MODEL} {DECODING}""",
    "voices add name a.wav": f"--text=x --reference-text=x --force {MODEL}",
    "voices list": "--config=f",
    "voices remove name": "--config=f",
    "voices import folder": "--name=x --text=x --reference-text=x --force --config=f",
    "models list": "--json",
    "models remove name": "",
    "random whisper": "--size=tiny --seed=1 -o=f --out=f --offline",
    "completions": "bash elvish fish powershell zsh",
}


@pytest.mark.parametrize("command", FLAGS)
def test_a_commands_arguments_are_accepted(voxlet, command):
    # Arguments are parsed in order, so the help is printed only if those before it are valid.
    for argument in [*FLAGS[command].split(), "-v", "--verbose", "-q", "--quiet"]:
        assert "Usage" in voxlet(*command.split(), argument, "--help")
    assert "--no-such-flag" in voxlet.fails(*command.split(), "--no-such-flag", "--help")


@pytest.mark.parametrize("flag", ["-V", "--version", "-h", "help"])
def test_the_program_describes_itself(voxlet, flag):
    assert "voxlet" in voxlet(flag)


#: A key, a value, and the part of the plan that shows it.
SETTINGS = [
    ("provider", "cpu", {"provider": "cpu"}),
    ("provider", "tensorrt,cuda", {"provider": "tensorrt"}),
    ("dtype", "fp32", {"dtype": "fp32"}),
    ("quantize", "int4", {"quantize": "int4"}),
    ("attention", "math", {"attention": "math"}),
    ("max_seq_len", "100", {"kv_capacity": 100}),
    ("memory_limit", "1GiB", {"budget_bytes": 2**30}),
    ("assume_gpu", "8.6:12GiB", {"gpu_capability": [8, 6]}),
    ("slots", "3", {"slots": 3}),
    ("cuda_graphs", "off", {"cuda_graphs": False}),
]


@pytest.fixture
def plan(voxlet, release, tmp_path):
    """Plans Whisper with a config file, which assumes a T4 unless it says otherwise."""

    def plan(*flags, text="", **env):
        file = tmp_path / "config.yaml"
        file.write_text(text if "assume_gpu" in text else f"assume_gpu: t4\n{text}")
        command = ("plan", "--json", "-m", release / "whisper", "--config", file, *flags)
        return json.loads(voxlet(*command, env=env))

    return plan


@pytest.mark.parametrize("key, value, shown", SETTINGS)
def test_a_setting_works_as_a_key_a_variable_and_a_flag(plan, key, value, shown):
    plans = [plan(text=f"{key}: {value}"), plan(**{f"VOXLET_{key.upper()}": value})]
    if key != "cuda_graphs":
        plans.append(plan(f"--{key.replace('_', '-')}", value))
    assert not shown.items() <= plan().items()
    assert all(shown.items() <= each.items() for each in plans)


def test_graphs_are_placed_by_a_key_a_variable_and_a_flag(plan):
    def head(*flags, **options):
        return plan(*flags, **options)["placements"]["head"]

    assert head() | {"reason": ""} == head(text="placement: auto") | {"reason": ""}
    stock = head("--attention", "efficient")
    assert (stock["provider"], stock["variant"]) == ("cuda", "gpu-fp16-none-fused")
    for placed in [
        head(text="placement:\n  Head: trt\n  encoder: cuda"),
        head(text="placement: head=tensorrt, encoder=cuda"),
        head(VOXLET_PLACEMENT="encoder=cuda,head=tensorrt"),
        head("--placement", "head=tensorrt"),
    ]:
        assert placed["provider"] == "tensorrt"
    for standard in [
        head(text="standard_ops: yes"),
        head(VOXLET_STANDARD_OPS=1),
        head("--standard-ops"),
    ]:
        assert standard["variant"] == "gpu-fp16-none-standard"


def test_other_runtimes_flags_have_their_effect(plan):
    assert plan("--device", "cpu")["provider"] == "cpu"
    assert plan("--device", "cuda:0", VOXLET_PROVIDER="cpu")["provider"] == "cuda"
    assert plan("--half", VOXLET_DTYPE="fp32")["dtype"] == "fp16"
    assert plan("--attn_impl", "eager")["attention"] == "math"
    assert plan("--slots", "auto", text="slots: 3")["slots"] == 1


#: Values that a key takes, and one that it refuses if any is refused as the config is read.
KEYS = {
    "device": (["1"], "cuda"),
    "threads": (["2", "auto"], "0"),
    "look_ahead": (["0", "auto"], "-1"),
    "offline": (["true", "No", "1"], "maybe"),
    "plugin": (["lib/plugin.so", "auto"], None),
    "plugin_device": (["auto", "cpu", "GPU", "npu"], "tpu"),
    "cuda_options": (["use_tf32=0,a=b", "auto"], "no-pair"),
    "tensorrt_options": (["shapes=x:1,y:2", "auto"], "no-pair"),
    "plugin_options": (["a=b", "auto"], "no-pair"),
}
TIMES = ["30", "1.5", "30s", "5m", "2h"]
SERVER_KEYS = {
    "listen": (["9000", "127.0.0.1:0", "localhost:80"], "127.0.0.1"),
    "models": (["a", "a, b=c"], "a,,b"),
    "transcription_model": (["a", "auto"], None),
    "speech_model": (["a", "auto"], None),
    "default_voice": (["a", "auto"], None),
    "voices_dir": (["voices", "auto"], None),
    "api_keys": (["first", "first, second"], "auto"),
    "cors_origins": (["https://Example.com/, http://localhost:3000"], "example.com"),
    "max_streams": (["1", "auto"], "0"),
    "max_queue": (["0", "9"], "-1"),
    "max_upload": (["10MiB", "1GB"], "1"),
    "max_audio": (TIMES, "0"),
    "max_text": (["1"], "0"),
    "max_voices": (["0", "9"], "-1"),
    "queue_timeout": (TIMES, "0"),
    "request_timeout": (TIMES, "0"),
    "client_timeout": (TIMES, "0"),
    "drain_delay": (["0", *TIMES], "-1"),
    "drain_timeout": (["0", *TIMES], "-1"),
}


@pytest.mark.parametrize("key", KEYS | SERVER_KEYS)
def test_a_key_is_read_from_the_file_and_from_its_variable(voxlet, key, tmp_path):
    (good, bad), file = (KEYS | SERVER_KEYS)[key], tmp_path / "config.yaml"

    def exit_codes(value, written=key):
        file.write_text(f"{written}: {value}" if key in KEYS else f"server:\n  {written}: {value}")
        sources = [{"VOXLET_CONFIG": file}, {f"VOXLET_{key.upper()}": value}]
        return [voxlet.run("voices", "list", env=env, cwd=tmp_path)[0] for env in sources]

    for value in good:
        assert exit_codes(value) == [0, 0], value
    assert exit_codes(good[0], key.upper().replace("_", "-")) == [0, 0]
    assert bad is None or exit_codes(bad) == [1, 1]


def test_keys_take_yaml_lists_and_mappings(voxlet, release, tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(f"""
cuda_options: {{use_tf32: 0}}
tensorrt_options:
  trt_fp16_enable: true
plugin_options: {{a: 1.10}}
server:
  models: [{release}/whisper, second={release}/gpa]
  api_keys: [first, 12345]
  cors_origins: ["*"]
  voices_dir: {release}/voices
""")
    assert "codes" in voxlet("voices", "list", "--config", file)
    plans = map(json.loads, voxlet("plan", "--json", "--config", file).splitlines())
    assert [plan["model"] for plan in plans] == ["whisper", "gpa"]


def test_variables_choose_the_model_the_home_and_the_tools(voxlet, release, tmp_path):
    def doctor(**env):
        return json.loads(voxlet.run("doctor", "--json", env=env)[1])

    assert doctor(VOXLET_MODEL=release / "gpa")["model"] == str(release / "gpa")
    assert doctor(VOXLET_HOME=tmp_path)["home"] == str(tmp_path)
    assert doctor(VOXLET_HOME=None, XDG_DATA_HOME=tmp_path)["home"] == f"{tmp_path}/voxlet"
    unset = {"VOXLET_HOME": None, "XDG_DATA_HOME": None}
    assert doctor(HOME=tmp_path, **unset)["home"] == f"{tmp_path}/.local/share/voxlet"
    assert "/no/such.so" in doctor(ORT_DYLIB_PATH="/no/such.so")["runtime"]
    random = ("random", "whisper", "--out", tmp_path / "random")
    assert "/no/python" in voxlet.fails(*random, env={"VOXLET_PYTHON": "/no/python"})
    serve = ("serve", "-m", "/no/model", "--listen", 0)
    logged = voxlet.fails(*serve, env={"VOXLET_LOG_FORMAT": "json"}).splitlines()[-1]
    assert_as_released("log line", shape(json.loads(logged)))


@pytest.mark.parametrize(
    "command",
    [
        "plan --assume-gpu t4 --memory-limit 9GiB",
        "plan --assume-gpu t4 --slots 1000 --memory-limit 200MiB",
        "doctor --provider cpu",
        "doctor --check --provider cpu",
        "bench --provider cpu --tokens 2 --runs 1",
    ],
)
def test_a_reports_json_has_its_keys(voxlet, release, command):
    _, output, messages = voxlet.run(*command.split(), "--json", "-m", release / "whisper")
    assert output, messages
    # These depend on the machine's other programs.
    report = json.loads(output)
    report |= {key: None for key in ("espeak_ng", "ffmpeg") if key in report}
    # The release had nothing to compare a quantized bundle with, and listed that as a gap.
    if "--check" in command and report["check"]["gaps"] == []:
        report["check"]["gaps"] = ["no gap"]
    assert_as_released(command, shape(report))


def test_the_catalog_has_its_models(voxlet, tmp_path):
    listed = voxlet("models", "list", "--json", env={"VOXLET_HOME": tmp_path})
    models = [json.loads(line) for line in listed.splitlines()]
    catalog = {model["name"]: [model["source"], model["family"]] for model in models}
    assert_as_released("models list", {"keys": shape(models), "catalog": catalog})
