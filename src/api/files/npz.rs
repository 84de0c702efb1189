//! NumPy's zip archive of .npy files.

use std::io::{self, Cursor, Read, Seek, Write};

use anyhow::{Context, Result};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::bytes::Piece;
use super::{Entry, npy};
use crate::api::{HostArray, Tensor};

pub struct Reader {
    file: Piece,
    archive: ZipArchive<Cursor<Piece>>,
    pub keys: Vec<String>,
}

impl Reader {
    pub fn new(file: Piece) -> Result<Reader> {
        let archive = ZipArchive::new(Cursor::new(file.clone())).context("it is not in NumPy's .npz format")?;
        let key = |name: &str| name.strip_suffix(".npy").unwrap_or(name).to_owned();
        let keys = archive.file_names().map(|name| Ok(key(&name?))).collect::<Result<_>>()?;
        Ok(Reader { file, archive, keys })
    }

    pub fn entry(&self, place: usize) -> Result<Entry> {
        let mut archive = self.archive.clone();
        let member = archive.by_index(place)?;
        // An archive may hold other files too, which NumPy gives as bytes.
        if !member.name()?.ends_with(".npy") {
            return Ok(Entry {
                key: None,
                dtype: None,
                stored_as: "bytes".into(),
                shape: vec![member.size() as usize],
            });
        }
        npy::entry(member)
    }

    /// The array at this place in `keys`.
    pub fn array(&self, place: usize) -> Result<HostArray<'static>> {
        let mut archive = self.archive.clone();
        let mut entry = archive.by_index(place)?;
        let len = usize::try_from(entry.size())?;
        let bytes = match (entry.compression(), entry.data_start()) {
            (CompressionMethod::Stored, Some(start)) => self.file.slice(usize::try_from(start)?, len)?,
            _ => Piece::filled(entry.size(), |bytes| Ok(entry.read_exact(bytes)?))?,
        };
        // Reaching an entry's end is what verifies its checksum.
        io::copy(&mut entry, &mut io::sink())?;
        npy::read(&bytes)
    }
}

pub fn write(writer: impl Write + Seek, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let mut archive = ZipWriter::new(writer);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, tensor) in tensors {
        // Aligned, so that reading it back needs no copy.
        archive.start_file(format!("{name}.npy"), options.with_alignment(64))?;
        npy::write(&mut archive, tensor).with_context(|| format!("array `{name}`"))?;
    }
    archive.finish()?;
    Ok(())
}
