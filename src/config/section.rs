//! What serde's derive lacks for a struct of settings: keys in any case, and setting one key.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, Visitor};

use super::parse;
use super::value::Scalar;
use crate::error::{ErrorKind, reject};

/// The top level of the config, or a mapping nested in it.
pub trait Section: DeserializeOwned {
    const KEYS: &[&str];
}

/// Defines a [`Section`]. Each field is a key, and is followed by its default.
macro_rules! section {
    ($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$key_meta:meta])* $vis:vis $key:ident: $type:ty = $default:expr,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$key_meta])* $vis $key: $type,)+
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)+ }
            }
        }

        impl Section for $name {
            const KEYS: &[&str] = &[$(stringify!($key)),+];
        }

        impl $name {
            /// Sets one key from text, as a flag or a variable spells it.
            pub fn set(&mut self, key: &str, value: &str) -> crate::Result<()> {
                let parsed: Self = section::with_one_key(key, value)?;
                let key = parse::keyword(key);
                $(if key == stringify!($key) {
                    self.$key = parsed.$key;
                })+
                Ok(())
            }
        }
    };
}
pub(super) use section;

/// The defaults, with `key` set to `value`.
pub fn with_one_key<T: Section>(key: &str, value: &str) -> anyhow::Result<T> {
    read(MapDeserializer::new([(key, value)].into_iter()))
        .map_err(|error: de::value::Error| ErrorKind::InvalidInput.error(error.to_string()))
}

/// Deserializes a section whose keys may be in any case, with hyphens or underscores.
pub fn read<'de, D: Deserializer<'de>, T: Section>(deserializer: D) -> Result<T, D::Error> {
    deserializer.deserialize_map(SectionVisitor(PhantomData))
}

struct SectionVisitor<T>(PhantomData<T>);

impl<'de, T: Section> Visitor<'de> for SectionVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("`key: value` lines, with a space after each colon")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(FoldedKeys { map, keys: T::KEYS, seen: vec![] }))
    }
}

/// Gives the derived code each key under its field's name.
struct FoldedKeys<A> {
    map: A,
    keys: &'static [&'static str],
    seen: Vec<&'static str>,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for FoldedKeys<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        let key = self.map.next_key_seed(Scalar(|written: &str| {
            let folded = parse::keyword(written);
            match self.keys.iter().find(|key| **key == folded) {
                None => reject!(InvalidInput, "{}", parse::unknown("key", written, self.keys)),
                Some(key) if self.seen.contains(key) => {
                    reject!(InvalidInput, "`{key}` is set twice; remove one")
                }
                Some(key) => Ok(*key),
            }
        }))?;
        self.seen.extend(key);
        key.map(|key| seed.deserialize(StrDeserializer::new(key))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}
