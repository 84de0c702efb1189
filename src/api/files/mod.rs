//! Arrays in .npy, .npz and .safetensors files, under the `files` feature.
//!
//! ```
//! use fusefold::files::ArrayFile;
//! use fusefold::{Device, HostArray, Program};
//! # let folder = tempfile::tempdir().unwrap();
//! # let (one, several) = (folder.path().join("x.npy"), folder.path().join("range.npz"));
//!
//! let device = Device::cpu();
//! device.tensor(&[3.0f32, 1.0, 2.0])?.save(&one)?;
//! let x = device.tensor(HostArray::load(&one)?)?;
//!
//! "lo = min(x); hi = max(x)".parse::<Program>()?.bind("x", &x).eval()?.save(&several)?;
//! let file = ArrayFile::read(&several)?;
//! assert_eq!(file.keys(), ["lo", "hi"]);
//! assert_eq!(device.tensor(file.get("hi")?)?.item::<f32>()?, 3.0);
//! # Ok::<(), fusefold::Error>(())
//! ```

mod bytes;
mod npy;
mod npz;
mod read;
mod safetensors;
mod write;

use std::fmt::Display;
use std::path::Path;

pub use self::read::{ArrayFile, Entry};
pub use self::write::Draft;
use crate::dtype::DType;
use crate::error::Error;

/// A kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// NumPy's file of one array.
    Npy,
    /// NumPy's archive of named arrays.
    Npz,
    /// The named arrays of a model's checkpoint.
    Safetensors,
}

impl Format {
    /// The one that a path's extension names, in any case.
    pub fn of(path: impl AsRef<Path>) -> Option<Format> {
        match &*path.as_ref().extension()?.to_str()?.to_ascii_lowercase() {
            "npy" => Some(Format::Npy),
            "npz" => Some(Format::Npz),
            "safetensors" => Some(Format::Safetensors),
            _ => None,
        }
    }

    fn required(path: &Path) -> anyhow::Result<Format> {
        Format::of(path).ok_or_else(|| anyhow::anyhow!("the name must end in .npy, .npz or .safetensors"))
    }
}

/// The library's error for a failure to `verb` a file. A device's own error stays what it is.
fn cannot(verb: &str, file: impl Display, cause: anyhow::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| Error::File(format!("cannot {verb} {file}: {cause:#}")))
}

/// The type that a format calls `name`, given its name for each of ours.
fn dtype_named<T: PartialEq>(name: T, name_of: impl Fn(DType) -> T) -> Option<DType> {
    DType::ALL.into_iter().find(|&dtype| name_of(dtype) == name)
}
