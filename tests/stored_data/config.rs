//! The keys of a config file that are public fields, and the spellings of their values.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use voxlet::{Attention, Config, Dtype, ErrorKind, Provider, Quantize, Task};

fn read(contents: impl AsRef<[u8]>) -> voxlet::Result<Config> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    Config::from_file(&file)
}

#[track_caller]
fn set(key: &str, value: &str) -> Config {
    read(format!("{key}: {value}\n")).unwrap()
}

/// Each value is written as its first spelling, and read from all, in any case and with hyphens.
fn check_spellings<T>(read_value: impl Fn(&str) -> T, values: &[(T, &str)])
where
    T: Debug + Display + PartialEq + FromStr<Err = voxlet::Error> + Serialize + DeserializeOwned,
{
    for (value, spellings) in values {
        let name = spellings.split(' ').next().unwrap();
        assert_eq!(value.to_string(), name);
        assert_eq!(serde_json::to_value(value).unwrap(), name);
        assert_eq!(&serde_json::from_value::<T>(name.into()).unwrap(), value);
        for spelling in spellings.split(' ') {
            for written in [spelling, &spelling.to_uppercase().replace('_', "-")] {
                assert_eq!(&written.parse::<T>().unwrap(), value, "{written}");
                assert_eq!(&read_value(written), value, "{written}");
            }
        }
    }
    assert_eq!("no-such-value".parse::<T>().unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn keywords_keep_their_spellings() {
    let providers = [
        (Provider::Auto, "auto"),
        (Provider::Cpu, "cpu"),
        (Provider::Cuda, "cuda gpu"),
        (Provider::TensorRt, "tensorrt trt"),
        (Provider::Plugin, "plugin"),
    ];
    check_spellings(|text| set("provider", text).provider[0], &providers);
    let dtypes = [
        (Dtype::Auto, "auto"),
        (Dtype::Fp32, "fp32 float32 f32 float"),
        (Dtype::Fp16, "fp16 float16 f16 half"),
        (Dtype::Bf16, "bf16 bfloat16"),
    ];
    check_spellings(|text| set("dtype", text).dtype, &dtypes);
    let quantizations = [
        (Quantize::Auto, "auto"),
        (Quantize::None, "none off no false"),
        (Quantize::Int8, "int8 i8 q8 8bit"),
        (Quantize::Int4, "int4 i4 q4 4bit"),
    ];
    check_spellings(|text| set("quantize", text).quantize, &quantizations);
    let kernels = [
        (Attention::Auto, "auto sdpa"),
        (Attention::Flash, "flash flash_attention_2 flash_attention flash_attn"),
        (Attention::Efficient, "efficient memory_efficient mem_efficient"),
        (Attention::Math, "math eager"),
    ];
    check_spellings(|text| set("attention", text).attention, &kernels);
    let tasks = [(Task::Transcribe, "transcribe"), (Task::Speak, "speak")];
    check_spellings(|text| text.parse().unwrap(), &tasks);
}

#[test]
fn switches_sizes_and_lists_keep_their_spellings() {
    for (on, off) in [("true", "false"), ("Yes", "No"), ("on", "OFF"), ("1", "0")] {
        assert!(set("offline", on).offline && !set("cuda_graphs", off).cuda_graphs);
    }
    let sizes = [
        ("2GiB 2Gi 2g 2G 2048MiB 2,048m 2097152KiB 2147483648 2147483648B", 2 << 30),
        ("1.5GB 1500MB 1500000kb 0.0015TB", 1_500_000_000),
    ];
    for (spellings, bytes) in sizes {
        for size in spellings.split(' ') {
            assert_eq!(set("memory_limit", size).memory_limit, Some(bytes), "{size}");
        }
    }
    assert_eq!(set("memory_limit", "6 GiB").memory_limit, Some(6 << 30));
    for list in ["[cuda, cpu]", "cuda,cpu", "cuda, cpu", "\n  - cuda\n  - cpu"] {
        assert_eq!(set("provider", list).provider, [Provider::Cuda, Provider::Cpu]);
    }
}

#[test]
fn keys_set_their_fields_in_any_case_and_with_hyphens() {
    let text = "Model: 1.10\nDEVICE: 1\nmax-seq-len: 2\nassume_gpu: 7.5:16GiB\nslots: '3'\n\
                threads: 4\nLook-Ahead: 0\n";
    let config = read(text).unwrap();
    assert_eq!(config.model.as_deref(), Some("1.10"));
    assert_eq!((config.device, config.assume_gpu.as_deref()), (1, Some("7.5:16GiB")));
    let counts = [config.max_seq_len, config.slots, config.threads, config.look_ahead];
    assert_eq!(counts, [2, 3, 4, 0].map(Some));
}

#[test]
fn what_is_left_out_or_auto_has_its_default() {
    let keys = "model max_seq_len memory_limit assume_gpu slots threads look_ahead";
    let all = |value| read(String::from_iter(keys.split(' ').map(|k| format!("{k}: {value}\n"))));
    let files = [read(""), read("# nothing\n"), all("auto"), all("null"), all("~")];
    for config in files.map(Result::unwrap).into_iter().chain([Config::default()]) {
        assert_eq!((config.model, config.assume_gpu, config.memory_limit), (None, None, None));
        assert_eq!(
            [config.max_seq_len, config.slots, config.threads, config.look_ahead],
            [None; 4]
        );
        assert_eq!((config.provider, config.device), (vec![Provider::Auto], 0));
        assert_eq!((config.dtype, config.quantize), (Dtype::Auto, Quantize::Auto));
        assert_eq!(config.attention, Attention::Auto);
        assert!(config.cuda_graphs && !config.offline);
    }
}

#[test]
fn a_file_may_have_a_byte_order_mark_and_any_line_ends() {
    let marked = "\u{feff}slots: 3\r\nmodel: café\r\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    let old_mac = "slots: 3\rmodel: café\r".into();
    let files: [Vec<u8>; 4] =
        [marked.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), old_mac];
    for config in files.map(|bytes| read(bytes).unwrap()) {
        assert_eq!((config.slots, config.model.as_deref()), (Some(3), Some("café")));
    }
}

#[test]
fn a_mistake_is_an_error_with_its_line() {
    for line in ["slot: 1", "slots: 0", "slots:", "threads: 2", "provider: cdua", "device: cuda"] {
        let error = read(format!("threads: 1\n{line}\n")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{line}");
        assert!(error.to_string().contains("line 2"), "{error}");
    }
    assert_eq!(Config::from_file("no/such/file.yaml").unwrap_err().kind(), ErrorKind::NotFound);
}
