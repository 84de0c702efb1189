//! Opens a file of arrays, lists them and gives them out without a copy.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use super::bytes::Piece;
use super::{Format, cannot, npy, npz, safetensors};
use crate::api::HostArray;
use crate::dtype::DType;
use crate::error::{Error, Result};

/// The most keys that an error lists.
const LISTED_KEYS: usize = 200;

/// An open .npy, .npz or .safetensors file. Its arrays share its bytes, unless they are compressed or of the other byte
/// order.
pub struct ArrayFile {
    path: PathBuf,
    contents: Contents,
}

enum Contents {
    Npy(Piece),
    Npz(npz::Reader),
    Safetensors(safetensors::Reader),
}

/// What a file says of one of its arrays.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its name. That of a .npy file has none.
    pub key: Option<String>,
    /// The type of its elements, if fusefold has that type.
    pub dtype: Option<DType>,
    /// What the file calls that type.
    pub stored_as: String,
    /// The extent of each axis.
    pub shape: Vec<usize>,
}

impl ArrayFile {
    /// Reads a whole file into memory. Its extension tells its format.
    pub fn read(path: impl AsRef<Path>) -> Result<ArrayFile> {
        ArrayFile::open(path.as_ref(), |mut file| {
            Piece::filled(file.metadata()?.len(), |all| Ok(file.read_exact(all)?))
        })
    }

    /// Maps a file into memory, so that only what is used is read, and it may be larger than the memory.
    ///
    /// # Safety
    ///
    /// Nothing may change the file while it, an array of it, or a CPU tensor made of one is alive. Saving to its path is
    /// harmless, as that replaces the file.
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<ArrayFile> {
        ArrayFile::open(path.as_ref(), |file| Ok(Piece::new(unsafe { memmap2::Mmap::map(&file) }?)))
    }

    fn open(path: &Path, load: impl FnOnce(File) -> anyhow::Result<Piece>) -> Result<ArrayFile> {
        let contents = Format::required(path).and_then(|format| {
            // Checked before opening, which would wait for ever on a pipe.
            ensure!(path.metadata()?.is_file(), "it is not a regular file");
            let bytes = load(File::open(path)?)?;
            Ok(match format {
                Format::Npy => Contents::Npy(bytes),
                Format::Npz => Contents::Npz(npz::Reader::new(bytes)?),
                Format::Safetensors => Contents::Safetensors(safetensors::Reader::new(bytes)?),
            })
        });
        Ok(ArrayFile { path: path.into(), contents: contents.map_err(|cause| cannot("read", path.display(), cause))? })
    }

    /// The names of its arrays, in the file's order. A .npy file has none.
    pub fn keys(&self) -> &[String] {
        match &self.contents {
            Contents::Npy(_) => &[],
            Contents::Npz(reader) => &reader.keys,
            Contents::Safetensors(reader) => &reader.keys,
        }
    }

    /// Describes each array, from the headers alone.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let entry = |place| {
            let entry = match &self.contents {
                Contents::Npy(bytes) => npy::entry(bytes.as_ref()),
                Contents::Npz(reader) => reader.entry(place),
                Contents::Safetensors(reader) => Ok(reader.entry(place)),
            };
            Ok(Entry { key: self.keys().get(place).cloned(), ..entry.map_err(|cause| self.unreadable(place, cause))? })
        };
        (0..self.count()).map(entry).collect()
    }

    /// The array called `key`.
    pub fn get(&self, key: &str) -> Result<HostArray<'static>> {
        match self.keys().iter().position(|known| known == key) {
            Some(place) => self.array(place),
            None => Err(Error::File(format!("{} has no array `{key}`; {}", self.path.display(), self.listing()))),
        }
    }

    /// The array of a file that holds just one.
    pub fn only(&self) -> Result<HostArray<'static>> {
        match self.count() {
            1 => self.array(0),
            count => Err(Error::File(format!("{} holds {count} arrays; {}", self.path.display(), self.listing()))),
        }
    }

    fn count(&self) -> usize {
        if matches!(self.contents, Contents::Npy(_)) { 1 } else { self.keys().len() }
    }

    fn array(&self, place: usize) -> Result<HostArray<'static>> {
        match &self.contents {
            Contents::Npy(bytes) => npy::read(bytes),
            Contents::Npz(reader) => reader.array(place),
            Contents::Safetensors(reader) => reader.array(place),
        }
        .map_err(|cause| self.unreadable(place, cause))
    }

    fn unreadable(&self, place: usize, cause: anyhow::Error) -> Error {
        let key = self.keys().get(place).map(|key| format!(":{key}")).unwrap_or_default();
        cannot("read", format_args!("{}{key}", self.path.display()), cause)
    }

    fn listing(&self) -> String {
        match self.keys().split_at_checked(LISTED_KEYS) {
            Some((first, rest @ [_, ..])) => format!("its keys are {} and {} more", first.join(", "), rest.len()),
            _ if self.keys().is_empty() => "it has no keys".into(),
            _ => format!("its keys are {}", self.keys().join(", ")),
        }
    }
}

/// Its path and its keys.
impl fmt::Debug for ArrayFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.path.display(), self.listing())
    }
}

impl HostArray<'static> {
    /// The array of a .npy file, or of an .npz or .safetensors file that holds just one.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        ArrayFile::read(path)?.only()
    }
}
