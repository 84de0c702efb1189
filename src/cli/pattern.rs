//! An input that stands for each array of a file whose key fits a pattern.

use anyhow::{Context, Result, anyhow, ensure};
use fusefold::files::ArrayFile;
use indexmap::IndexMap;
use wildcard::Wildcard;

use super::array::Array;

/// What the wildcards stood for in a key. The arrays of several patterns go together where these are equal.
pub type Blanks = Vec<String>;

pub struct Pattern {
    /// The input that it is for.
    pub name: String,
    /// In the file's order.
    pub keys: IndexMap<Blanks, String>,
    text: String,
    file: ArrayFile,
}

impl Pattern {
    /// Whether `key` is a pattern, and not one of the file's own keys.
    pub fn is_one(key: &str, file: &ArrayFile) -> bool {
        key.contains(['*', '?']) && !file.keys().iter().any(|own| own == key)
    }

    pub fn new(name: &str, file: ArrayFile, text: &str) -> Result<Pattern> {
        let letters = |text: &str| text.chars().collect::<Vec<_>>();
        let wildcard =
            Wildcard::from_owned(letters(text)).map_err(|error| anyhow!("`{text}` is no pattern: {error}"))?;
        let fitting = |key: &String| {
            let blanks = wildcard.captures(&letters(key))?.into_iter().map(String::from_iter).collect();
            Some((blanks, key.clone()))
        };
        let keys: IndexMap<_, _> = file.keys().iter().filter_map(fitting).collect();
        ensure!(!keys.is_empty(), "`{text}` fits no key of {file:?}");
        Ok(Pattern { name: name.into(), keys, text: text.into(), file })
    }

    pub fn array(&self, blanks: &Blanks) -> Result<Array> {
        let missing = || format!("input `{}` has no key that fits `{}` in the same way", self.name, self.text);
        Ok(self.file.get(self.keys.get(blanks).with_context(missing)?)?)
    }
}
