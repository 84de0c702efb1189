//! Finds NVRTC, and compiles CUDA C to a cubin. It needs no GPU.
//!
//! cudarc's own binding searches only the loader's path, for the version it was built for, and panics on a miss.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, OnceLock};

use libloading::Library;

use crate::emit::Dialect;
use crate::error::{Error, Result};
use crate::threads::lock;

type Program = *mut c_void;
type Texts = *const *const c_char;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Program, *mut u8) -> c_int;

/// The major versions that we can drive, newest first.
const MAJORS: [i32; 2] = [13, 12];

/// The folders of Python's packages, where the program has named them.
pub static PYTHON_PACKAGES: OnceLock<Vec<PathBuf>> = OnceLock::new();

pub struct Nvrtc {
    version: (c_int, c_int),
    /// Ten times each compute capability that it compiles for.
    architectures: Vec<c_int>,
    create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Texts) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    log: (GetSize, GetBytes),
    cubin: (GetSize, GetBytes),
    _libraries: Vec<Library>,
}

impl Nvrtc {
    /// An NVRTC that knows `architecture`, of major version `newest` at most: a driver cannot load a later one's cubins.
    pub fn find(newest: i32, architecture: u32) -> Result<&'static Nvrtc> {
        /// Each folder and major version that has been tried, and what was there.
        type Tried = Vec<((PathBuf, i32), Option<&'static Nvrtc>)>;
        static TRIED: Mutex<Tried> = Mutex::new(Vec::new());
        let mut tried = lock(&TRIED);
        let fits = |nvrtc: &&Nvrtc| nvrtc.version.0 <= newest && nvrtc.architectures.contains(&(architecture as c_int));
        if let Some(known) = tried.iter().filter_map(|&(_, nvrtc)| nvrtc).find(fits) {
            return Ok(known);
        }
        // An empty folder leaves the search to the loader. Python is asked only if all else fails.
        let named = PYTHON_PACKAGES.get().into_iter().flatten().cloned().flat_map(wheel_folders);
        let asked = PYTHON_PACKAGES.get().is_none().then_some(python_packages).into_iter().flat_map(|ask| ask());
        for folder in named.chain([PathBuf::new()]).chain(toolkit_folders()).chain(asked.flat_map(wheel_folders)) {
            for place in MAJORS.into_iter().filter(|&major| major <= newest).map(|major| (folder.clone(), major)) {
                if tried.iter().all(|(other, _)| *other != place) {
                    let nvrtc = Nvrtc::load(&place.0, place.1).map(|nvrtc| &*Box::leak(Box::new(nvrtc)));
                    tried.push((place, nvrtc));
                    if let Some(nvrtc) = nvrtc.filter(fits) {
                        return Ok(nvrtc);
                    }
                }
            }
        }
        let unfit = tried.iter().find_map(|&(_, nvrtc)| nvrtc).map(|nvrtc| nvrtc.version);
        let unfit = unfit.map(|(major, minor)| format!(" (NVRTC {major}.{minor} is there, and is not one)"));
        Err(Error::Unavailable(format!(
            "cuda needs an NVRTC that knows this card, sm_{architecture}, of version 12 or later and no later than \
             {newest} for this driver. None is on the loader's path, in CUDA_HOME or /usr/local/cuda, or among Python's \
             packages{}: install the CUDA toolkit, or run `pip install -U nvidia-cuda-nvrtc` (for CUDA 12, and for \
             cards before Turing, nvidia-cuda-nvrtc-cu12)",
            unfit.unwrap_or_default()
        )))
    }

    fn load(folder: &Path, major: i32) -> Option<Nvrtc> {
        let (file, builtins) = if cfg!(windows) {
            (format!("nvrtc64_{major}0_0.dll"), format!("nvrtc-builtins64_{major}"))
        } else {
            (format!("libnvrtc.so.{major}"), format!("libnvrtc-builtins.so.{major}"))
        };
        // NVRTC opens its builtins by name, which finds them off the loader's path only once they are loaded.
        let mut files = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let builtins = files.find(|file| file.file_name().to_string_lossy().starts_with(&builtins));
        // SAFETY: these are NVIDIA's libraries, and the signatures are those of nvrtc.h. They stay loaded.
        unsafe {
            let builtins = builtins.and_then(|file| Library::new(file.path()).ok());
            let library = Library::new(folder.join(file)).ok()?;
            let mut version = (0, 0);
            let ask = library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("nvrtcVersion").ok()?;
            ask(&mut version.0, &mut version.1);
            let integers = |name: &str| library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(name).ok();
            let mut count = 0;
            integers("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut architectures = vec![0; count as usize];
            integers("nvrtcGetSupportedArchs")?(architectures.as_mut_ptr());
            Some(Nvrtc {
                version,
                architectures,
                create: *library.get("nvrtcCreateProgram").ok()?,
                compile: *library.get("nvrtcCompileProgram").ok()?,
                destroy: *library.get("nvrtcDestroyProgram").ok()?,
                log: (*library.get("nvrtcGetProgramLogSize").ok()?, *library.get("nvrtcGetProgramLog").ok()?),
                cubin: (*library.get("nvrtcGetCUBINSize").ok()?, *library.get("nvrtcGetCUBIN").ok()?),
                _libraries: builtins.into_iter().chain([library]).collect(),
            })
        }
    }

    fn options(&self, architecture: u32) -> Vec<String> {
        let mut options = vec![format!("--gpu-architecture=sm_{architecture}")];
        // Both save time. NVRTC's own cache would only double ours.
        options.extend((self.version >= (12, 4)).then(|| "--minimal".into()));
        options.extend((self.version >= (13, 0)).then(|| "--no-cache".into()));
        options.extend(Dialect::Cuda.options().iter().map(|&option| option.into()));
        options
    }

    /// All that decides a cubin, besides its source.
    pub fn describe(&self, architecture: u32) -> String {
        format!("NVRTC {}.{} {}", self.version.0, self.version.1, self.options(architecture).join(" "))
    }

    /// A cubin for compute capability `architecture / 10`.
    pub fn compile(&self, source: &str, architecture: u32) -> Result<Vec<u8>> {
        let text = |text: &str| CString::new(text).map_err(|error| Error::Compile { log: error.to_string() });
        let source = text(source)?;
        let options = self.options(architecture).iter().map(|option| text(option)).collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = null_mut();
        // SAFETY: the texts outlive the calls, and each result is fetched into a buffer of the size that NVRTC gave.
        unsafe {
            let status = (self.create)(&mut program, source.as_ptr(), c"fusefold.cu".as_ptr(), 0, null(), null());
            if status != 0 {
                return Err(Error::Compile { log: format!("nvrtcCreateProgram failed with status {status}") });
            }
            let fetch = |(size, get): (GetSize, GetBytes)| {
                let mut len = 0;
                size(program, &mut len);
                let mut bytes = vec![0; len];
                (len > 0 && get(program, bytes.as_mut_ptr()) == 0).then_some(bytes)
            };
            let status = (self.compile)(program, options.len() as c_int, options.as_ptr());
            let cubin = (status == 0).then(|| fetch(self.cubin)).flatten().ok_or_else(|| {
                let log = fetch(self.log).unwrap_or_default();
                let log = String::from_utf8_lossy(&log);
                Error::Compile { log: format!("NVRTC status {status}\n{}", log.trim_end_matches(['\0', '\n'])) }
            });
            (self.destroy)(&mut program);
            cubin
        }
    }
}

fn toolkit_folders() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let roots = named.filter(|root| root.is_absolute()).chain(["/usr/local/cuda".into()]);
    roots.flat_map(|root| ["lib64", "lib", "bin/x64", "bin"].map(|folder| root.join(folder)))
}

/// Where pip puts NVRTC.
fn wheel_folders(packages: PathBuf) -> [PathBuf; 4] {
    ["cu13/lib", "cuda_nvrtc/lib", "cu13/bin/x86_64", "cuda_nvrtc/bin"]
        .map(|folder| packages.join("nvidia").join(folder))
}

/// Only Python knows where its packages are.
fn python_packages() -> Vec<PathBuf> {
    const SCRIPT: &str = "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep='\\n')";
    let python = if cfg!(windows) { "python" } else { "python3" };
    let listed = Command::new(python).args(["-I", "-c", SCRIPT]).output().map(|run| run.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listed).lines().map(PathBuf::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::present;

    /// NVRTC 13 knows neither Volta nor a card of the future, and 12.0 does not know Blackwell.
    #[test]
    fn one_that_does_not_know_the_card_is_passed_over() {
        let Some(_) = present("nvrtc", Nvrtc::find(MAJORS[0], 90)) else { return };
        for architecture in [70, 120, 990] {
            match Nvrtc::find(MAJORS[0], architecture) {
                Ok(nvrtc) => assert!(nvrtc.compile("__global__ void k() {}", architecture).is_ok()),
                Err(error) => assert!(error.to_string().contains(&format!("sm_{architecture},")), "{error}"),
            }
        }
    }

    #[test]
    fn compiles_without_a_gpu_and_reports_the_log() {
        let Some(nvrtc) = present("nvrtc", Nvrtc::find(MAJORS[0], 90)) else { return };
        let cubin = nvrtc.compile("extern \"C\" __global__ void k(float* x) { *x = 1; }", 90).unwrap();
        assert!(cubin.starts_with(b"\x7fELF"));
        let error = nvrtc.compile("__global__ void k() { misspelt = 1; }", 90).unwrap_err();
        assert!(matches!(&error, Error::Compile { log } if log.contains("misspelt")), "{error}");
    }
}
