//! Lists what a file holds.

use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use fusefold::DType;
use fusefold::files::Entry;
use serde_json::json;

use super::array::byte_len;
use super::files;
use super::print::{self, Style};

pub fn run(path: &Path, style: Style) -> Result<()> {
    let entries = files::open(path)?.entries()?;
    if style == Style::Json {
        let object = |Entry { key, dtype, stored_as, shape, .. }: &Entry| json!({"key": key, "dtype": dtype.map(DType::name), "stored_as": stored_as, "shape": shape});
        return print::json(&Vec::from_iter(entries.iter().map(object)));
    }
    let row = |Entry { key, dtype, stored_as, shape, .. }: &Entry| {
        let bytes = dtype.and_then(|dtype| byte_len(dtype, shape).ok());
        let size = bytes.map_or("-".into(), |bytes| ByteSize(bytes as u64).to_string());
        let dtype = dtype.map_or(format!("{stored_as} (unsupported)"), |dtype| dtype.to_string());
        format!("{}\t{dtype}\t{shape:?}\t{size}", key.as_deref().unwrap_or("-").escape_debug())
    };
    print::table("KEY\tTYPE\tSHAPE\tSIZE", entries.iter().map(row))
}
