//! The voices of a model that mixes its speakers, by the names that Kokoro-FastAPI's clients use.

/// OpenAI's voices, as Kokoro-FastAPI maps them.
const ALIASES: [(&str, &str); 9] = [
    ("alloy", "am_adam"),
    ("ash", "af_nicole"),
    ("coral", "bf_emma"),
    ("echo", "af_bella"),
    ("fable", "af_sarah"),
    ("nova", "bf_isabella"),
    ("onyx", "bm_george"),
    ("sage", "am_michael"),
    ("shimmer", "af_sky"),
];

/// One name, or a mix such as `af_bella(2)+shimmer`, in the names of these `speakers`. `None` if one
/// of its names is unknown. The model reads the weights.
pub fn in_own_names(mix: &str, speakers: &[String]) -> Option<String> {
    let own_name = |name: &str| {
        let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
        // A name such as `af_v0bella` is that voice in Kokoro's first release.
        let other = alias.map_or_else(|| name.replacen("_v0", "_", 1), |(_, own)| (*own).into());
        [name.to_owned(), other].into_iter().find(|name| speakers.contains(name))
    };
    let term = |term: &str| {
        let (name, rest) = term.split_at(term.find(['(', '+', '-']).unwrap_or(term.len()));
        Some(own_name(name.trim())? + rest)
    };
    mix.split_inclusive(['+', '-'])
        .map(term)
        .collect::<Option<String>>()
        .filter(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_of_a_mix_must_be_known() {
        let speakers = ["af_bella", "af_sky"].map(String::from);
        for (mix, expected) in [
            ("shimmer", Some("af_sky")),
            ("af_v0bella(2) + shimmer(0.5)-echo", Some("af_bella(2) +af_sky(0.5)-af_bella")),
            ("af_bella+alloy", None),
            ("af_bella++af_sky", None),
            ("", None),
        ] {
            assert_eq!(in_own_names(mix, &speakers).as_deref(), expected, "{mix}");
        }
    }
}
