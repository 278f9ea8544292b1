use super::*;
use crate::ErrorKind;

fn read(bytes: impl AsRef<[u8]>) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("box.yaml");
    std::fs::write(&path, bytes).unwrap();
    Config::from_file(path).map_err(|error| error.to_string())
}

#[test]
fn every_key_is_read() {
    let config = read(
        "model: 1.10\nprovider: [cuda, cpu]\ndevice: 1\ndtype: half\nquantize: int4\n\
         attention: eager\nmax-seq-len: '2048'\nmemory_limit: 6 GiB\nassume_gpu: 7.5:16GiB\n\
         slots: 8\nthreads: 2\ncuda_graphs: False\nlook_ahead: 0\noffline: yes\n\
         placement: {Encoder: trt}\nstandard_ops: on\nplugin: p.so\nplugin_device: NPU\n\
         cuda_options: a=1,b=x,y\ntensorrt_options:\n  c: 2\nplugin_options: {D: 'e=f,g=h'}\n\
         kernels: stock\ndiarizer: hub\nserver:\n  models: [a, b]\n  max_queue: 3\n",
    );
    let expected = Config {
        model: Some("1.10".into()),
        diarizer: Some("hub".into()),
        provider: vec![Provider::Cuda, Provider::Cpu],
        device: 1,
        dtype: Dtype::Fp16,
        quantize: Quantize::Int4,
        kernels: Kernels::Stock,
        attention: Attention::Math,
        max_seq_len: Some(2048),
        memory_limit: Some(6 << 30),
        assume_gpu: Some("7.5:16GiB".into()),
        slots: Some(8),
        threads: Some(2),
        cuda_graphs: false,
        look_ahead: Some(0),
        offline: true,
        placement: [("encoder".into(), Provider::TensorRt)].into(),
        standard_ops: true,
        plugin: Some("p.so".into()),
        plugin_device: PluginDevice::Npu,
        cuda_options: [("a".into(), "1".into()), ("b".into(), "x,y".into())].into(),
        tensorrt_options: [("c".into(), "2".into())].into(),
        plugin_options: [("D".into(), "e=f,g=h".into())].into(),
        server: ServerSettings {
            models: vec!["a".into(), "b".into()],
            max_queue: 3,
            ..Default::default()
        },
    };
    assert_eq!(format!("{:?}", config.unwrap()), format!("{expected:?}"));
}

#[test]
fn files_are_read_however_they_were_saved() {
    let text = "# café\r\nProvider: CUDA\r\nslots: 3\r\n";
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    };
    let with_bom = format!("\u{feff}{text}");
    for bytes in [
        with_bom.clone().into_bytes(),
        utf16(&with_bom, u16::to_le_bytes),
        utf16(&with_bom, u16::to_be_bytes),
        "# café\rprovider: cuda\rslots: 3".into(),
        "---\nprovider:\u{a0}ｃｕｄａ\nslots:\t3 # three\n".into(),
        "provider:\n  - gpu\nslots: 3\n".into(),
    ] {
        let config = read(&bytes).unwrap();
        assert_eq!((config.provider, config.slots), (vec![Provider::Cuda], Some(3)), "{bytes:?}");
    }
    let error = read(b"slots: 3\nmodel: caf\xe9").unwrap_err();
    assert!(format!("{error:#}").contains("line 2 is not valid UTF-8"), "{error:#}");
}

#[test]
fn a_file_with_no_settings_gives_the_defaults() {
    for text in ["", "\u{feff}", "# nothing\n", "---\n"] {
        assert_eq!(read(text).unwrap().provider, [Provider::Auto], "{text:?}");
    }
}

#[test]
fn errors_give_the_file_the_line_and_the_cure() {
    for (text, line, expected) in [
        (&b"provder: cuda"[..], 1, "unknown key `provder`; did you mean `provider`?"),
        (b"slots: 1\n\nmax_len: 9", 3, "did you mean `max_seq_len`?"),
        (b"slots: 1\nprovider: cdua", 2, "did you mean `cuda`? (valid: auto, cpu, cuda, "),
        (b"slots: 1\nplacement: {encoder: tensor}", 2, "did you mean `tensorrt`?"),
        (b"placement: {head: cpu, head: cuda}", 1, "`head` is set twice"),
        (b"placement: cuda", 1, "not of the form NAME=VALUE"),
        (b"provider: {encoder: cuda}", 1, "provider: invalid type: map"),
        (b"max_seq_len: 1\nmax-seq-len: 2", 2, "`max_seq_len` is set twice"),
        (b"slots: 1\nprovider:\n", 2, "provider: the value is missing"),
        (b"provider: []", 1, "the value is missing"),
        (b"slots: 0", 1, "slots: `0` is not a whole number of 1 or more"),
        (b"slots: [1]", 1, "expected one value"),
        (b"memory_limit: 6", 1, "add a unit, as in 6GiB"),
        (b"device: cuda", 1, "chosen by `provider`"),
        (b"dtype: int8", 1, "values of `quantize`"),
        (b"offline: maybe", 1, "neither true nor false"),
        (b"server:\n  max_text: 2\n  Max-Qeue: 1", 3, "server: unknown key `Max-Qeue`; did you"),
        (b"server:\n  max_text: 2\n  max_audio: 0", 3, "server.max_audio: a limit of 0"),
        (b"placement:\n  head: cpu\n  encoder: tpu", 3, "unknown provider `tpu`"),
        (b"provider:\n\t- cuda", 2, "indented with a tab"),
        (b"slots: 1\n\tthreads: 2", 2, "indented with a tab"),
        (b"```yaml\nslots: 1\n```", 1, "code fence"),
        (b"provider:cuda", 1, "a space after each colon"),
    ] {
        let error = read(text).unwrap_err();
        let place = format!("box.yaml, line {line}: ");
        assert!(error.contains(&place) && error.contains(expected), "{expected}: {error}");
    }
    assert!(read("slots: 1\n---\nslots: 2").unwrap_err().contains("more than one document"));
    assert_eq!(Config::from_file("no/such.yaml").unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_file_that_would_be_slow_to_parse_is_refused() {
    assert!(read("[".repeat(50_000)).unwrap_err().contains("more than 500 brackets"));
    assert!(read("# note\n".repeat(10_000)).unwrap_err().contains("is over 64 KiB"));
    assert!(read("# note\n".repeat(9_000)).is_ok());
}

#[test]
fn setting_one_key_leaves_the_others() {
    let mut config = read("slots: 4\nplacement: {head: cpu}\nserver: {max_queue: 3}").unwrap();
    config.set("Max-Seq-Len", " 512 ").unwrap();
    config.set("placement", "auto").unwrap();
    config.server.set("max_text", "9").unwrap();
    let expected = read("slots: 4\nmax_seq_len: 512\nserver: {max_queue: 3, max_text: 9}");
    assert_eq!(format!("{config:?}"), format!("{:?}", expected.unwrap()));
    assert!(config.set("slot", "1").unwrap_err().to_string().contains("did you mean `slots`?"));
}

#[test]
fn variables_override_the_file_unless_empty() {
    let mut config = read("dtype: fp32\nslots: 4\nthreads: 2").unwrap();
    let variables = |name: &str| match name {
        "VOXLET_PROVIDER" => Some("cuda, cpu".into()),
        "VOXLET_DTYPE" => Some("".into()),
        "VOXLET_SLOTS" => Some("auto".into()),
        _ => None,
    };
    config.apply_variables(variables).unwrap();
    assert_eq!(config.provider, [Provider::Cuda, Provider::Cpu]);
    assert_eq!((config.dtype, config.slots, config.threads), (Dtype::Fp32, None, Some(2)));

    let bad = |name: &str| (name == "VOXLET_MAX_SEQ_LEN").then(|| "long".into());
    let error = crate::Error::from(config.apply_variables(bad).unwrap_err());
    assert!(error.to_string().starts_with("VOXLET_MAX_SEQ_LEN: `long` is not"), "{error}");
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn aliases_come_back_in_the_flags_spelling() {
    assert_eq!("flash-attention-2".parse::<Attention>().unwrap().to_string(), "flash");
    assert_eq!("SDPA".parse::<Attention>().unwrap(), Attention::Auto);
    let dtype: Dtype = serde_json::from_str("\"bfloat16\"").unwrap();
    assert_eq!(serde_json::to_string(&dtype).unwrap(), "\"bf16\"");
    assert_eq!("int8".parse::<Dtype>().unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn sizes_are_parsed_and_displayed() {
    for (text, bytes, shown) in [
        ("6GiB", 6 << 30, "6,144 MiB"),
        ("6,144 MiB", 6 << 30, "6,144 MiB"),
        ("6 GB", 6_000_000_000, "5,723 MiB"),
        ("512Mi", 512 << 20, "512 MiB"),
        ("1.5g", 3 << 29, "1,536 MiB"),
        ("1TiB", 1 << 40, "1,048,576 MiB"),
        ("2097152", 2 << 20, "2 MiB"),
    ] {
        let size: ByteSize = text.parse().unwrap();
        assert_eq!((size.0, size.to_string().as_str()), (bytes, shown));
    }
    for text in ["", "GiB", "1,5 GB", "1.5,0 GB", "-1GiB", "0", "6000", "6 gigs", "nan", "80%"] {
        assert!(text.parse::<ByteSize>().is_err(), "{text}");
    }
}

#[test]
fn the_shipped_configs_name_a_provider_and_suit_every_family() {
    for (name, provider) in [
        ("cpu", Provider::Cpu),
        ("t4", Provider::Cuda),
        ("t4-tensorrt", Provider::TensorRt),
        ("l4", Provider::Cuda),
        ("jetson", Provider::Cuda),
    ] {
        let path = format!("{}/configs/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
        let config = Config::from_file(path).unwrap();
        assert_eq!(config.provider, [provider]);
        assert_eq!(
            (config.dtype, config.quantize, config.attention, config.max_seq_len),
            (Dtype::Auto, Quantize::Auto, Attention::Auto, None)
        );
    }
}
